"""The command that sends events and items to a running service: `import`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from splitrec.cli.flags import LogFlags, with_flag_groups
from splitrec.cli.terminal import progress_bar
from splitrec.model.errors import SplitrecError
from splitrec.training.data.readers.events import read_log
from splitrec.training.data.readers.items import read_item_changes
from splitrec.transfer import importer
from splitrec.transfer.scenarios import read_scenarios, send_scenarios


@with_flag_groups
def import_files(
    columns: LogFlags,
    events: Annotated[Path | None, Argument(help="A log, in any form that `train` reads.")] = None,
    items: Annotated[
        Path | None, Option(help="A file of items' titles, categories, availability and attributes.")
    ] = None,
    scenarios: Annotated[Path | None, Option(help="A file of scenarios, as `export` writes it.")] = None,
    url: Annotated[str, Option(help="The running service.")] = "http://127.0.0.1:8000",
    key: Annotated[str, Option(help="A write key; with --items or --scenarios, an admin key.")] = "",
) -> None:
    """Send a log, a catalog or scenarios to a running service. Safe to repeat."""
    if not (events or items or scenarios):
        raise SplitrecError("give a log, or --items or --scenarios")
    saved = read_scenarios(scenarios) if scenarios else None
    with progress_bar() as progress:
        log = read_log(events, columns.options(), progress) if events else None
        changes = read_item_changes(items, columns.item_col, progress) if items else None
    with progress_bar() as progress, importer.connect(url, key, progress) as client:
        if changes is not None:
            unknown = importer.send_items(client, changes, progress)
            print(f"Sent {len(changes):,} items, {unknown:,} of which the model does not know")
        if saved is not None:
            send_scenarios(client, saved, progress)
            print(f"Sent {len(saved):,} scenarios")
        if log:
            counts = importer.send_log(client, log, progress)
            print(
                f"Sent {len(log):,} events: {counts['allocated']:,} allocated to threads, {counts['stored']:,} stored "
                f"that the model cannot use, {counts['duplicate']:,} duplicates, {counts['expired']:,} older than the "
                "service keeps"
            )
