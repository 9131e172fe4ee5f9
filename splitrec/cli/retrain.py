"""The nightly job: `retrain`."""

import asyncio
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Annotated, NoReturn

import typer
from typer import Option

from splitrec.cli.export import reading_settings
from splitrec.cli.flags import STORES, FileFlags, KeyPrefix, TrainingFlags, with_flag_groups
from splitrec.cli.publish import Keep, publish
from splitrec.cli.terminal import progress_bar, say
from splitrec.model.bundle import registry
from splitrec.model.bundle.bundle import Bundle, open_bundle
from splitrec.model.catalog.catalog import Catalog
from splitrec.model.errors import SplitrecError
from splitrec.model.event_types import NamedTypes
from splitrec.model.scratch import scratch_folder
from splitrec.service.catalog.items import DELETED, filterable, is_described
from splitrec.service.settings import StoreSettings
from splitrec.service.shop_settings import read_shop_settings
from splitrec.service.stores import using_store
from splitrec.training.data.dataset import DataFiles, read_dataset
from splitrec.training.data.readers.items import read_items
from splitrec.training.progress import Progress
from splitrec.training.train import train_on_dataset
from splitrec.transfer import export_files
from splitrec.transfer.exporter import Exporter

IS_WORSE, TOO_FEW_EVENTS = 3, 4  # exit statuses


@with_flag_groups
def retrain(
    models: Annotated[Path, Option(metavar="FOLDER", help="The folder that servers were given as --model.")],
    flags: TrainingFlags,
    file: FileFlags,
    store: Annotated[str | None, Option(metavar="URL", help=f"{STORES} [default: as for serve]")] = None,
    key_prefix: KeyPrefix = None,
    afresh: Annotated[bool, Option("--afresh", help="Start from random weights, not the serving model's.")] = False,
    keep: Keep = 5,
) -> None:
    """Train on what the store holds, and publish the result if it is no worse than the serving model.

    The exit status is 0 if it was published, 3 if it was worse, and 4 if there were too few new events.
    """
    serving = _serving(models)
    store_settings = reading_settings(store, key_prefix)
    settings = flags.settings(serving, afresh, asyncio.run(_stored_types(store_settings)))
    with scratch_folder(Path(tempfile.gettempdir(), "retrain")) as scratch, progress_bar() as progress:
        progress.stage("Exporting")
        events, out = scratch / "events.jsonl", scratch / "bundle"
        bundled = serving.catalog if serving else None
        described = read_items(flags.items, file.item_options(), progress) if flags.items else bundled
        count, items = asyncio.run(_export(store_settings, events, described, bundled, progress))
        if not count:
            _stop("the store has no events on any item. Check --store and --key-prefix", TOO_FEW_EVENTS)
        low_ratings = serving.runtime.types.low_ratings if serving else None
        dataset = replace(read_dataset(DataFiles(events), settings, progress, low_ratings), items=items)
        events.unlink()  # training is long, and a process that is killed removes nothing
        from splitrec.training.fit import TooFewEventsError
        from splitrec.training.retraining import train_successor

        try:
            if serving:
                found = train_successor(serving, dataset, out, settings, not afresh, flags.device, progress)
            else:
                train_on_dataset(dataset, out, settings, device=flags.device, progress=progress)
        except TooFewEventsError as error:
            _stop(str(error), TOO_FEW_EVENTS)
        if serving:
            print(
                f"NDCG@10 on {found.cases:,} events that neither has learned from: {found.successor:.4f} for the new "
                f"model, {found.serving:.4f} for {serving.id} (up to {found.margin:.4f} apart may be noise)"
            )
            if not found.is_no_worse:
                _stop(f"the new model is worse, so {serving.id} stays", IS_WORSE)
            if registry.published_models(models)[-1] != serving.id:
                raise SplitrecError(f"another model was published to {models} meanwhile, and stays. Retrain again")
        publish(out, models, keep, force=True)  # it has been judged on this shop's own events


def _serving(models: Path) -> Bundle | None:
    if registry.is_published(models):
        return open_bundle(registry.current_bundle(models))
    if models.exists() and not (models.is_dir() and registry.is_unused(models)):
        raise SplitrecError(f"{models} is neither empty nor a folder of published models. `splitrec publish` makes one")
    return None


async def _stored_types(settings: StoreSettings) -> NamedTypes:
    async with using_store(settings, create=False) as store:
        return (await read_shop_settings(store)).named_types


async def _export(
    settings: StoreSettings, events: Path, described: Catalog | None, bundled: Catalog | None, progress: Progress
) -> tuple[int, Catalog | None]:
    """Writes the events. Gives their number, and what is known of the items, where the store's fields win."""
    async with using_store(settings, create=False) as store:
        exporter = Exporter(store, warn=say)
        named = {item: fields async for item, fields in exporter.items(described)}
        has_catalog = any(map(is_described, named.values()))
        only_items = {*named, *(bundled.ids if bundled else ())} if has_catalog else None
        count = await export_files.write_rows(events, exporter.event_columns, exporter.event_rows(None, only_items))
    if exporter.left_out:
        which = "the catalog lacks" if has_catalog else "only users' tokens have sent"
        progress.note(f"Left out {exporter.left_out:,} events on ids that {which}. Send any real ones to PUT /items")
    known = {item: fields for item, fields in named.items() if not fields.get(DELETED)}
    titles = [fields.get("title") for fields in known.values()]
    categories = [fields.get("categories", []) for fields in known.values()]
    items = Catalog(list(known), titles, categories).with_fields(list(map(filterable, known.values())))
    items = items.with_availability([fields.get("available") for fields in known.values()])
    return count, items if has_catalog or items.fields or items.available or items.unavailable else None


def _stop(reason: str, status: int) -> NoReturn:
    print(f"Not published: {reason}")
    raise typer.Exit(status)
