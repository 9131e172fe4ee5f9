"""The command that sends events and items to a running service: `import`."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import islice
from pathlib import Path
from typing import Annotated

import numpy as np
import orjson
from typer import Argument, Option

from splitrec.cli.flags import Impressions, LogFlags, ServiceUrl, with_flag_groups
from splitrec.cli.terminal import printable, progress_bar
from splitrec.client import Client, Sync
from splitrec.model.errors import SplitrecError
from splitrec.model.event_types import usual_role
from splitrec.training.data.readers.events import Log, read_log
from splitrec.training.data.readers.faults import Faults
from splitrec.training.data.readers.impressions import ShownTo, lists_in_file, lists_in_log, read_impressions
from splitrec.training.data.readers.item_columns import ItemOptions
from splitrec.training.data.readers.items import open_items, read_item_changes
from splitrec.training.data.readers.sources import known_encoding, naming_file
from splitrec.training.data.readers.stream import StreamReader
from splitrec.training.data.readers.tables import json_records
from splitrec.training.progress import SILENT, Progress
from splitrec.transfer import importer, profiles
from splitrec.transfer.catalog_sync import compare, fetching_catalog, reported
from splitrec.transfer.feeds import local_file
from splitrec.transfer.scenarios import read_scenarios, send_scenarios
from splitrec.transfer.streaming import Sender

_CHANGES_AT_ONCE = 1000


@with_flag_groups
def import_files(
    columns: LogFlags,
    events: Annotated[
        Path | None,
        Argument(help="A log, in any form that `train` reads; or - for JSON lines as they come on standard input."),
    ] = None,
    items: Annotated[
        str | None, Option(metavar="FEED", help="A file or a URL with items' titles, categories and attributes.")
    ] = None,
    replace: Annotated[
        bool, Option("--replace", help="Make the catalog equal --items: missing items become unavailable.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only print what --replace would do.")] = False,
    force: Annotated[bool, Option("--force", help="Replace even with an empty, cut or much smaller feed.")] = False,
    scenarios: Annotated[Path | None, Option(help="A file of scenarios, as `export` writes it.")] = None,
    impressions: Impressions = None,
    users: Annotated[Path | None, Option(help="A file of users' attributes, as `export` writes it.")] = None,
    url: ServiceUrl = importer.DEFAULT_URL,
    key: Annotated[str, Option(help="A write key; with --items or --scenarios, an admin key.")] = "",
) -> None:
    """Send a log, a catalog, impressions, users' attributes or scenarios to a running service. Safe to repeat."""
    if not (events or items or scenarios or impressions or users):
        raise SplitrecError("give a log, or --items or --scenarios, or --impressions or --users")
    if (replace and not items) or (dry_run and (not replace or events or scenarios or impressions or users)):
        raise SplitrecError("--replace needs --items, and --dry-run goes with those two alone")
    item_options, changes = columns.item_options(bool(events)), None
    is_stream = str(events) == "-"
    saved = read_scenarios(scenarios) if scenarios else None
    attributes = profiles.read_users(users) if users else None
    with progress_bar() as progress:
        log = read_log(events, columns.options(), progress) if events and not is_stream else None
        if items and not replace:
            with local_file(items) as path:
                changes = read_item_changes(path, item_options, progress)
        shown = read_impressions(impressions, columns.options(), progress) if impressions else None
    with progress_bar() as progress, importer.connect(url, key, progress) as client:
        if items and replace:
            _replace_catalog(client, items, item_options, force, dry_run, progress)
        if changes is not None:
            unknown = importer.send_items(client, changes, progress)
            print(f"Sent {len(changes):,} items, {unknown:,} of which the model does not know")
        if saved is not None:
            send_scenarios(client, saved, progress)
            print(f"Sent {len(saved):,} scenarios")
        if attributes is not None:
            profiles.send_users(client, attributes)
            print(f"Sent the attributes of {len(attributes):,} users")
        if is_stream or (log and log.types.values):
            importer.note_roles(client, progress)
        if log:
            _send_log(client, log, progress)
        if shown:  # after the events, so that each list's clicks are found while it is still kept
            _send_lists(client, lists_in_file(shown), progress)
        if is_stream:
            _send_standard_input(client, columns, progress)


def _send_log(client: Client, log: Log, progress: Progress) -> None:
    if log.about_users is None:
        return print(importer.describe_counts(importer.send_log(client, log, progress)))
    # The reader has applied these to the file's own events. Here they reach what the service has already.
    sender = Sender(client, Faults(are_skipped=True))
    sender.send([(1, {"message": message}) for message in log.about_users])
    is_shown = np.array([usual_role(name) == "impression" for name in log.types.values])[log.types.index]
    print(importer.describe_counts(importer.send_log(client, log, progress, np.flatnonzero(~is_shown))))
    if is_shown.any():
        _send_lists(client, lists_in_log(log, np.flatnonzero(is_shown)), progress)


def _send_lists(client: Client, lists: Iterator[ShownTo], progress: Progress) -> None:
    progress.stage("Importing impressions")
    counts = profiles.send_impressions(client, lists)
    print(
        f"Sent {counts.total():,} lists: {counts['accepted']:,} stored, {counts['duplicates']:,} duplicates, "
        f"{counts['expired']:,} refused as erased or too old"
    )


def _send_standard_input(client: Client, columns: LogFlags, progress: Progress) -> None:
    """Says what it has stored, however it ends."""
    faults, options = Faults(columns.skip_bad_rows), columns.options()
    sender, reader = Sender(client, faults), StreamReader(options, faults, progress.note)
    try:
        with naming_file(Path("standard input"), options.file):
            # Not `sys.stdin`, whose lock the reading thread would still hold when Python exits.
            lines = open(sys.stdin.fileno(), encoding=known_encoding(options.file), closefd=False)  # noqa: SIM115
            records = json_records(lines, faults)
            sender.send_all((line, entry) for line, record in records for entry in reader.read(line, record))
    finally:
        faults.report(progress.note)
        print(importer.describe_counts(sender.counts))


def _replace_catalog(
    client: Client, feed: str, options: ItemOptions, force: bool, dry_run: bool, progress: Progress
) -> None:
    """Nothing is sent until the whole feed has been read and compared."""
    with tempfile.TemporaryFile() as changes, nullcontext(Sync()) if dry_run else reported(client) as outcome:
        with local_file(feed) as path, fetching_catalog(client) as catalog, open_items(path, options, progress) as file:
            found = compare(file.changes(), catalog, file.left_out, changes)
            objection = None if force else found.objection(file.table.is_cut_short())
        print("\n".join(map(printable, found.summary())))
        outcome.update(found.figures())
        if objection:
            outcome.update({"verdict": "refused", "message": objection})
            raise SplitrecError(f"{objection}, so nothing was changed. If that is meant, give --force")
        if dry_run:
            return print("Nothing was changed, as this is a dry run")
        changes.seek(0)
        while batch := list(map(orjson.loads, islice(changes, _CHANGES_AT_ONCE))):
            importer.send_items(client, batch, SILENT)
        print(f"Wrote {found.counts.total():,} items")
