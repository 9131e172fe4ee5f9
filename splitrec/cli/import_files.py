"""The command that sends events and items to a running service: `import`."""

import sys
from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from splitrec.cli.flags import Impressions, LogFlags, with_flag_groups
from splitrec.cli.terminal import progress_bar
from splitrec.client import Client
from splitrec.model.errors import SplitrecError
from splitrec.training.data.readers.events import read_log
from splitrec.training.data.readers.faults import Faults
from splitrec.training.data.readers.impressions import lists_in_file, read_impressions
from splitrec.training.data.readers.items import read_item_changes
from splitrec.training.data.readers.sources import known_encoding, naming_file
from splitrec.training.data.readers.stream import stream_events
from splitrec.training.progress import Progress
from splitrec.transfer import importer, profiles
from splitrec.transfer.scenarios import read_scenarios, send_scenarios
from splitrec.transfer.streaming import send_stream


@with_flag_groups
def import_files(
    columns: LogFlags,
    events: Annotated[
        Path | None,
        Argument(help="A log, in any form that `train` reads; or - for JSON lines as they come on standard input."),
    ] = None,
    items: Annotated[
        Path | None, Option(help="A file of items' titles, categories, availability and attributes.")
    ] = None,
    scenarios: Annotated[Path | None, Option(help="A file of scenarios, as `export` writes it.")] = None,
    impressions: Impressions = None,
    users: Annotated[Path | None, Option(help="A file of users' attributes, as `export` writes it.")] = None,
    url: Annotated[str, Option(help="The running service.")] = "http://127.0.0.1:8000",
    key: Annotated[str, Option(help="A write key; with --items or --scenarios, an admin key.")] = "",
) -> None:
    """Send a log, a catalog, impressions, users' attributes or scenarios to a running service. Safe to repeat."""
    if not (events or items or scenarios or impressions or users):
        raise SplitrecError("give a log, or --items or --scenarios, or --impressions or --users")
    is_stream = str(events) == "-"
    saved = read_scenarios(scenarios) if scenarios else None
    attributes = profiles.read_users(users) if users else None
    with progress_bar() as progress:
        log = read_log(events, columns.options(), progress) if events and not is_stream else None
        changes = read_item_changes(items, columns.item_options(bool(events)), progress) if items else None
        shown = read_impressions(impressions, columns.options(), progress) if impressions else None
    with progress_bar() as progress, importer.connect(url, key, progress) as client:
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
            _print_counts(importer.send_log(client, log, progress))
        if shown:  # after the events, so that each list's clicks are found while it is still kept
            progress.stage("Importing impressions")
            counts = profiles.send_impressions(client, lists_in_file(shown))
            print(
                f"Sent {counts.total():,} lists: {counts['accepted']:,} stored, {counts['duplicates']:,} duplicates, "
                f"{counts['expired']:,} refused as erased or too old"
            )
        if is_stream:
            _send_standard_input(client, columns, progress)


def _send_standard_input(client: Client, columns: LogFlags, progress: Progress) -> None:
    """Says what it has stored, however it ends."""
    faults, counts, options = Faults(columns.skip_bad_rows), Counter[str](), columns.options()
    try:
        with naming_file(Path("standard input"), options.file):
            # Not `sys.stdin`, whose lock the reading thread would still hold when Python exits.
            lines = open(sys.stdin.fileno(), encoding=known_encoding(options.file), closefd=False)  # noqa: SIM115
            send_stream(client, stream_events(lines, options, faults, progress.note), faults, counts)
    finally:
        faults.report(progress.note)
        _print_counts(counts)


def _print_counts(counts: Counter[str]) -> None:
    print(
        f"Sent {counts.total():,} events: {counts['allocated']:,} stored for the model, {counts['stored']:,} stored "
        f"that it cannot use, {counts['duplicate']:,} duplicates, {counts['expired']:,} refused as erased or too old"
    )
