"""The commands that write a table for all users at once: `recommend` and `audience`."""

import asyncio
import dataclasses
import gc
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from splitrec.cli.flags import STORES, KeyPrefix, LogFlags, with_flag_groups
from splitrec.cli.output_files import check_output, check_replaceable, drafting
from splitrec.cli.terminal import progress_bar
from splitrec.model.bundle.bundle import open_bundle
from splitrec.model.bundle.locations import registry_at
from splitrec.model.errors import SplitrecError, quoted
from splitrec.model.gpu.choice import check_device
from splitrec.model.settings import Device
from splitrec.service.settings import ServiceSettings, StoreSettings, settings_from
from splitrec.training.data import table_files
from splitrec.training.data.readers.events import read_log
from splitrec.training.progress import Progress

if TYPE_CHECKING:
    from splitrec.bulk.users import UserBatches
    from splitrec.service.engine import Engine

Events = Annotated[Path | None, Argument(help="A log, in place of --store.")]
Texts = list[str] | None
_IN_PLACE_OF_STORED = "As for serve, in place of the store's. They are not stored."


@dataclass(frozen=True)
class JobFlags:
    model: Annotated[str, Option(metavar="PATH", help="A bundle, or a folder or s3://BUCKET/PREFIX of published ones.")]
    out: Annotated[Path, Option(metavar="FILE", help=".csv, .tsv, .jsonl or .parquet.")]
    store: Annotated[str | None, Option(metavar="URL", help=f"{STORES} It is only read.")] = None
    key_prefix: KeyPrefix = None
    device: Annotated[Device | None, Option(help="Where to score. [default: auto]")] = None
    goal_types: Annotated[str | None, Option(help=_IN_PLACE_OF_STORED)] = None
    negative_types: Annotated[str | None, Option(help=_IN_PLACE_OF_STORED)] = None
    impression_types: Annotated[str | None, Option(help=_IN_PLACE_OF_STORED)] = None


@dataclass(frozen=True)
class UserFlags:
    at: Annotated[str | None, Option(metavar="TIME", help="The time to recommend for. [default: now]")] = None
    include_seen: Annotated[bool, Option("--include-seen", help="Let items that a user has had come again.")] = False
    hide_type: Annotated[Texts, Option(help="Only items had with this type count as seen. Repeatable.")] = None
    goal: Annotated[str | None, Option(metavar="TYPE", help="Rank by the chance of an event of this type.")] = None


@dataclass(frozen=True)
class ListFlags:
    k: Annotated[int | None, Option("--k", "-k", help="How many items for each user. [default: 10]")] = None
    offset: Annotated[int | None, Option(help="How many to skip.")] = None
    scenario: Annotated[str | None, Option(help="A stored scenario, whose settings these flags override.")] = None
    strategy: Annotated[str | None, Option(help="personal, or another strategy of /recommend.")] = None
    item: Annotated[Texts, Option(help="What `similar` or `together` is about. Repeatable.")] = None
    only_type: Annotated[Texts, Option(help="Rank only items had with this type. Repeatable.")] = None
    category: Annotated[Texts, Option(help="Only items of this category. Repeatable.")] = None
    exclude: Annotated[Texts, Option(help="An item to leave out. Repeatable.")] = None
    filter: Annotated[str | None, Option(metavar="JSON", help="Only items that match.")] = None
    boosts: Annotated[str | None, Option(metavar="JSON", help="Factors on the odds of matching items.")] = None
    weigh_by: Annotated[str | None, Option(help="Rank by the chance times this attribute, such as a price.")] = None
    weigh_power: Annotated[float | None, Option(help="From 0 to 1: its power. [default: 1]")] = None
    context: Annotated[str | None, Option(metavar="JSON", help="It wins over users' stored attributes.")] = None
    query: Annotated[str | None, Option(help="Only items that match this text.")] = None
    pins: Annotated[str | None, Option(metavar="JSON", help="Items at fixed positions.")] = None
    caps: Annotated[str | None, Option(metavar="JSON", help="At most so many items with one value.")] = None
    fields: Annotated[Texts, Option(help="An attribute to add as a column. Repeatable.")] = None
    variety: Annotated[float | None, Option(help="From 0 to 1: how far to avoid like items.")] = None
    diversity: Annotated[float | None, Option(help="From 0 to 1: the share of places for each thread in turn.")] = None
    explore: Annotated[float | None, Option(help="From 0 to 1: the share of places for little-known items.")] = None


@with_flag_groups
def recommend(job: JobFlags, users: UserFlags, lists: ListFlags, columns: LogFlags, events: Events = None) -> None:
    """Write a list for every user of a store or a log, with the API's rules and reasons."""
    from splitrec.bulk.lists import Lists, parse_query

    query = parse_query(_given(users) | _given(lists))

    async def write(draft: Path, progress: Progress) -> str:
        async with _engine(job, events, columns, progress) as (engine, batches):
            progress.stage("Recommending")
            found = Lists(engine, query, progress.note)
            rows = await table_files.write_table(draft, await found.columns(), found.rows(batches))
        if not found.users:
            raise SplitrecError("the store has no users, so nothing was written. Check --store and --key-prefix")
        return f"Wrote {rows:,} rows for {found.users:,} users to {job.out}"

    _run(job, events, write)


@with_flag_groups
def audience(
    item: Annotated[str, Argument(help="The item's id.")],
    job: JobFlags,
    users: UserFlags,
    columns: LogFlags,
    events: Events = None,
    k: Annotated[int, Option("--k", "-k", min=1, help="How many users.")] = 1000,
    title: Annotated[str | None, Option(help="The title of an item that neither the model nor the store has.")] = None,
    category: Annotated[Texts, Option(help="A category of such an item. Repeatable.")] = None,
) -> None:
    """Write the users who are likeliest to want an item, the likeliest first. Those who have had it are left out."""
    from splitrec.bulk.lists import AUDIENCE_COLUMNS, audience_rows, parse_query

    query = parse_query(_given(users))

    async def write(draft: Path, progress: Progress) -> str:
        async with _engine(job, events, columns, progress) as (engine, batches):
            catalog = engine.pipeline.catalog
            if title or category:
                if item in engine.bundle.catalog.index:
                    raise SplitrecError(f"the model knows {quoted(item)} already. Leave out --title and --category")
                catalog.put(item, title, category or [], available=True)
                engine.pipeline.live.catch_up()
            vectors = engine.pipeline.runtime.rows.vectors(catalog.indexes([item]))
            if len(vectors) and not vectors.any():
                progress.note(
                    "Warning: the model knows none of its words or categories, so these are merely active users"
                )
            progress.stage("Scoring the users")
            rows = audience_rows(engine, batches, item, k, query.request(None, engine.now_us()))
            if not (count := await table_files.write_table(draft, AUDIENCE_COLUMNS, rows)):
                raise SplitrecError(
                    "no user with a history is left, so nothing was written. Check --store, or give --include-seen"
                )
        return f"Wrote {count:,} users to {job.out}"

    _run(job, events, write)


def _given(flags: UserFlags | ListFlags) -> dict[str, object]:
    return {
        name: value for name, value in dataclasses.asdict(flags).items() if value is not None and value is not False
    }


def _run(job: JobFlags, events: Path | None, write: Callable[[Path, Progress], Coroutine[Any, Any, str]]) -> None:
    if not (events or job.store):
        raise SplitrecError("give a log, or --store")
    table_files.check_name(job.out, takes_parquet=True)
    check_output(job.out, "--out", [events, settings_from(StoreSettings, store=job.store).sqlite_file])
    check_replaceable(job.out, "--out", "an earlier list", table_files.is_ranking)
    with drafting(job.out) as draft, progress_bar() as progress:
        summary = asyncio.run(write(draft, progress))
    print(summary)


@asynccontextmanager
async def _engine(
    job: JobFlags, events: Path | None, columns: LogFlags, progress: Progress
) -> AsyncIterator[tuple["Engine", "UserBatches"]]:
    from splitrec.bulk.users import STORE_TIMEOUT_S, engine_over, users_with_states

    flags = {name: value for name, value in dataclasses.asdict(job).items() if name != "out"}
    settings = settings_from(ServiceSettings, **flags, no_auth=True, wait_replicas=0, store_timeout_s=STORE_TIMEOUT_S)
    if events and job.store:
        progress.note(
            "The lists are for the log's users, and the store that --store or SPLITREC_STORE names is not read"
        )
    log = read_log(events, columns.options(), progress) if events else None
    bundle = registry_at(job.model).open_newest(open_bundle)
    check_device(settings.device, bundle.manifest.settings.scoring)
    async with engine_over(bundle, settings, log, progress) as engine:
        gc.freeze()  # or each full collection would walk the whole catalog
        try:
            yield engine, users_with_states(engine, log, progress)
        finally:
            gc.unfreeze()
