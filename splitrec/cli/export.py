"""The command that writes a store's events and items to files: `export`."""

import asyncio
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Annotated, NamedTuple

from typer import Option

from splitrec.cli.flags import STORES, KeyPrefix
from splitrec.cli.output_files import check_output, drafting, has_content, set_aside
from splitrec.cli.terminal import say
from splitrec.model.bundle import registry
from splitrec.model.bundle.bundle import open_bundle
from splitrec.model.bundle.catalog import Catalog
from splitrec.model.errors import SplitrecError
from splitrec.service.settings import StoreSettings, settings_from
from splitrec.service.stores import open_store
from splitrec.training.data.readers.spreadsheet import EVENT_COLUMNS, ITEM_COLUMNS
from splitrec.transfer import export_files
from splitrec.transfer.exporter import Exporter
from splitrec.transfer.scenarios import SCENARIO_COLUMNS, scenario_rows

_SHORTEST_TIMEOUT_S = 30


class _Output(NamedTuple):
    path: Path
    flag: str
    noun: str
    columns: tuple[str, ...]


def export(
    out: Annotated[
        Path | None, Option(metavar="FILE", help="For the events: .csv, .tsv or .jsonl, or with .gz.")
    ] = None,
    store: Annotated[str | None, Option(metavar="URL", help=f"{STORES} [default: as for serve]")] = None,
    key_prefix: KeyPrefix = None,
    # It has no variable: SPLITREC_ITEMS names the file that the other commands read, which this would replace.
    items: Annotated[Path | None, Option(metavar="FILE", envvar=[], show_envvar=False, help="For the catalog.")] = None,
    model: Annotated[Path | None, Option(metavar="PATH", help="A bundle whose items join the store's.")] = None,
    scenarios: Annotated[
        Path | None, Option(metavar="FILE", envvar=[], show_envvar=False, help="For the scenarios: .jsonl.")
    ] = None,
) -> None:
    """Write the stored events, catalog or scenarios, as `train` and `import` read them. The service may be running."""
    outputs = [_Output(out, "--out", "events", EVENT_COLUMNS)] if out else []
    outputs += [_Output(items, "--items", "items", ITEM_COLUMNS)] if items else []
    outputs += [_Output(scenarios, "--scenarios", "scenarios", SCENARIO_COLUMNS)] if scenarios else []
    if scenarios and export_files.is_table(scenarios):
        raise SplitrecError(f"cannot write {scenarios}: scenarios do not fit a table, so its name must end in .jsonl")
    if not outputs:
        raise SplitrecError(
            "give --out for the events, --items for the catalog, or both with different files. --scenarios is for those"
        )
    settings = reading_settings(store, key_prefix)
    sqlite_file = Path(settings.store.removeprefix("sqlite:///")) if settings.store.startswith("sqlite:///") else None
    for output in outputs:
        export_files.check_name(output.path)
        check_output(output.path, output.flag, [sqlite_file, *(other.path for other in outputs if other != output)])
    catalog = _catalog_of(model) if model and items else None

    # No file is replaced until every draft is whole.
    with ExitStack() as stack:
        drafts = {output: stack.enter_context(drafting(output.path)) for output in outputs}
        counts = asyncio.run(_write(settings, catalog, drafts))
        _protect_existing_files(counts)
    for output, count in counts.items():
        print(f"Wrote {count:,} {output.noun} to {output.path}")


def reading_settings(store: str | None, key_prefix: str | None) -> StoreSettings:
    """An export writes nothing to the store, so it never waits for replicas."""
    settings = settings_from(StoreSettings, store=store, key_prefix=key_prefix, wait_replicas=0)
    return settings.model_copy(update={"store_timeout_s": max(settings.store_timeout_s, _SHORTEST_TIMEOUT_S)})


def _catalog_of(model: Path) -> Catalog:
    bundle = registry.open_newest(model, open_bundle)
    if bundle.folder != registry.current_bundle(model):
        say(f"The current model in {model} cannot be read, so the items are those of the earlier model {bundle.id}")
    return bundle.catalog


async def _write(settings: StoreSettings, catalog: Catalog | None, drafts: dict[_Output, Path]) -> dict[_Output, int]:
    """Fill the drafts, and return the number of rows in each."""
    store, counts = open_store(settings, create=False), {}
    exporter = Exporter(store, warn=say)
    try:
        for output, draft in drafts.items():
            if output.columns == EVENT_COLUMNS:
                columns, rows = exporter.event_columns, exporter.event_rows()
            elif output.columns == SCENARIO_COLUMNS:
                columns, rows = exporter.event_columns, scenario_rows(store)  # only a table asks for columns
            else:
                columns, rows = partial(exporter.item_columns, catalog), exporter.item_rows(catalog)
            counts[output] = await export_files.write_rows(draft, columns, rows)
    finally:
        await store.close()
    damage = {"{:,} of the events": exporter.damaged_events, "fields of {:,} of the items": exporter.damaged_items}
    if parts := [text.format(count) for text, count in damage.items() if count]:
        say(f"Left out as damaged: {' and '.join(parts)}")
    return counts


def _protect_existing_files(counts: dict[_Output, int]) -> None:
    """Refuse to replace rows with none, and keep each file that is not an earlier export under another name."""
    existing = [output for output in counts if has_content(output.path)]
    for output in existing:
        if not counts[output] and export_files.has_rows(output.path, output.columns):
            raise SplitrecError(
                f"the store has no {output.noun}, but {output.path} has rows, so nothing was written. Check --store "
                f"and --key-prefix, or choose another {output.flag}"
            )
    for output in existing:
        if not export_files.is_export(output.path, output.columns):
            say(f"{output.path} was not an export, so it is kept as {set_aside(output.path)}")
