"""The command that writes a store's events and items to files: `export`."""

import asyncio
import json
import re
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, NamedTuple

from typer import Option

from splitrec.cli.flags import STORES, KeyPrefix
from splitrec.cli.output_files import check_output, check_replaceable, drafting, has_content, set_aside
from splitrec.cli.terminal import say
from splitrec.model.bundle.bundle import open_bundle
from splitrec.model.bundle.locations import registry_at
from splitrec.model.catalog.catalog import Catalog
from splitrec.model.errors import SplitrecError
from splitrec.service.responses import UserReply
from splitrec.service.settings import StoreSettings, settings_from
from splitrec.service.stores import using_store
from splitrec.service.stores.base import Store
from splitrec.training.data.readers.spreadsheet import EVENT_COLUMNS, ITEM_COLUMNS
from splitrec.training.data.table_files import check_name, is_table
from splitrec.transfer import export_files
from splitrec.transfer.exporter import Exporter, Row
from splitrec.transfer.profiles import SHOWN_COLUMNS, USER_COLUMNS, impression_rows, user_rows
from splitrec.transfer.scenarios import SCENARIO_COLUMNS, scenario_rows

_SHORTEST_TIMEOUT_S = 30
_OTHER_ROWS: dict[tuple[str, ...], Callable[[Store], AsyncIterator[Row]]] = {
    SCENARIO_COLUMNS: scenario_rows,
    SHOWN_COLUMNS: impression_rows,
    USER_COLUMNS: user_rows,
}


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
    model: Annotated[str | None, Option(metavar="PATH", help="A bundle whose items join the store's.")] = None,
    scenarios: Annotated[
        Path | None, Option(metavar="FILE", envvar=[], show_envvar=False, help="For the scenarios: .jsonl.")
    ] = None,
    impressions: Annotated[
        Path | None, Option(metavar="FILE", envvar=[], show_envvar=False, help="For the lists that were shown.")
    ] = None,
    users: Annotated[
        Path | None, Option(metavar="FILE", envvar=[], show_envvar=False, help="For users' attributes: .jsonl.")
    ] = None,
    user: Annotated[
        str | None,
        Option(
            envvar=[],
            show_envvar=False,
            help="All that is stored about one user, as JSON: to standard output, or a .json --out. Any other --out "
            "gets their events.",
        ),
    ] = None,
) -> None:
    """Write what is stored, as `train` and `import` read them. The service may be running.

    If anything is damaged, the rest is written and the exit status is 1.
    """
    if user is not None:
        if items or scenarios or impressions or users or not user:
            raise SplitrecError("--user takes an id, and goes with neither --items nor --scenarios, nor other files")
        if out is None or out.suffix.lower() == ".json":
            return _export_user(reading_settings(store, key_prefix), user, out)
    outputs = [_Output(out, "--out", "events", EVENT_COLUMNS)] if out else []
    outputs += [_Output(items, "--items", "items", ITEM_COLUMNS)] if items else []
    outputs += [_Output(scenarios, "--scenarios", "scenarios", SCENARIO_COLUMNS)] if scenarios else []
    outputs += [_Output(impressions, "--impressions", "impressions", SHOWN_COLUMNS)] if impressions else []
    outputs += [_Output(users, "--users", "users", USER_COLUMNS)] if users else []
    for path, noun in ((scenarios, "scenarios"), (users, "users")):
        if path and is_table(path):
            raise SplitrecError(f"cannot write {path}: {noun} do not fit a table, so its name must end in .jsonl")
    if not outputs:
        raise SplitrecError("give --out for the events, or --items, --scenarios, --impressions or --users")
    settings = reading_settings(store, key_prefix)
    for output in outputs:
        check_name(output.path)
        check_output(
            output.path, output.flag, [settings.sqlite_file, *(other.path for other in outputs if other != output)]
        )
    catalog = _catalog_of(model) if model and items else None

    # No file is replaced until every draft is whole.
    with ExitStack() as stack:
        drafts = {output: stack.enter_context(drafting(output.path)) for output in outputs}
        counts, damage = asyncio.run(_write(settings, catalog, user, drafts))
        _protect_existing_files(counts)
    for output, count in counts.items():
        print(f"Wrote {count:,} {output.noun} to {output.path}")
    if damage:
        raise SplitrecError(f"the export is not whole. Left out as damaged: {damage}")


def _export_user(settings: StoreSettings, user: str, out: Path | None) -> None:
    from splitrec.service.experiments.replica import ScenarioReplica
    from splitrec.service.users.user_data import read_user

    async def read() -> UserReply:
        async with using_store(settings, create=False) as store:
            return await read_user(store, ScenarioReplica(store, lambda: 0), user)

    if out:
        check_output(out, "--out", [settings.sqlite_file])
        check_replaceable(out, "--out", "an earlier export of a user", _is_export_of_user)
    reply = asyncio.run(read())
    text = json.dumps(asdict(reply), indent=2)
    if out:
        with drafting(out) as draft:
            draft.write_text(text + "\n", "utf-8")
    print(f"Wrote {len(reply.events):,} events to {out}" if out else text)
    if reply.warnings:
        raise SplitrecError(f"the export is not whole: {reply.warnings[0]}")


def _is_export_of_user(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(re.match(rb'{\n  "user": .*\n  "events": ', file.read(4096)))


def reading_settings(store: str | None, key_prefix: str | None) -> StoreSettings:
    """An export writes nothing to the store, so it never waits for replicas."""
    settings = settings_from(StoreSettings, store=store, key_prefix=key_prefix, wait_replicas=0)
    return settings.model_copy(update={"store_timeout_s": max(settings.store_timeout_s, _SHORTEST_TIMEOUT_S)})


def _catalog_of(model: str) -> Catalog:
    models = registry_at(model)
    bundle = models.open_newest(open_bundle)
    if models.current_id() not in (None, bundle.id):
        say(f"The current model in {model} cannot be read, so the items are those of the earlier model {bundle.id}")
    return bundle.catalog


async def _write(
    settings: StoreSettings, catalog: Catalog | None, user: str | None, drafts: dict[_Output, Path]
) -> tuple[dict[_Output, int], str]:
    """Fill the drafts. Return the number of rows in each, and what was damaged."""
    counts = {}
    async with using_store(settings, create=False) as store:
        exporter = Exporter(store, warn=say)
        for output, draft in drafts.items():
            if output.columns == EVENT_COLUMNS:
                rows = exporter.event_rows(user)
            elif output.columns == ITEM_COLUMNS:
                rows = exporter.item_rows(catalog)
            else:
                rows = _OTHER_ROWS[output.columns](store)
            counts[output] = await export_files.write_rows(draft, output.columns, rows)
    if exporter.left_out:
        say(f"Left out {exporter.left_out:,} events on ids that only users' tokens have sent, which are no items")
    damage = {
        "{:,} of the events": exporter.damaged_events,
        "{:,} blocks of archived events": exporter.damaged_blocks,
        "fields of {:,} of the items": exporter.damaged_items,
    }
    return counts, " and ".join(text.format(count) for text, count in damage.items() if count)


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
