"""The command that says what is in a file: `check`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from splitrec.cli.flags import LogFlags, with_flag_groups
from splitrec.cli.terminal import printable
from splitrec.reports.findings import item_findings, log_findings
from splitrec.training.data.dataset import read_dataset
from splitrec.training.data.readers.columns import is_among
from splitrec.training.data.readers.item_columns import Shape, item_columns
from splitrec.training.data.readers.items import read_item_changes
from splitrec.training.data.readers.log_columns import TIME, USER, log_columns
from splitrec.training.data.readers.tables import open_table
from splitrec.training.progress import Progress


class _Printed(Progress):
    """What reading finds is this command's result, so it goes to standard output."""

    def note(self, text: str) -> None:
        print(printable(text))


@with_flag_groups
def check(
    file: Annotated[Path, Argument(help="A log or an items file.")],
    columns: LogFlags,
    items: Annotated[Path | None, Option(help="An items file, to see how much of the log it describes.")] = None,
) -> None:
    """Read a log or an items file as `train` would, and print what it found."""
    printed = _Printed()
    if not items and _is_items_file(file, columns):
        findings = item_findings([item for _, item in read_item_changes(file, columns.item_options(False), printed)])
    else:
        findings = log_findings(read_dataset(columns.data_files(file, items), progress=printed))
    for line in findings:
        printed.note(line)


def _is_items_file(path: Path, flags: LogFlags) -> bool:
    """One that has no user, and has a title or a category, or else has items and no time."""
    if (
        flags.user_col or flags.item_col or flags.time_col or not (path.is_file() or path.is_dir())
    ):  # a pipe can be read only once
        return False
    of_log, of_items = log_columns(flags.options()), item_columns(flags.item_options(False), Shape(), ())
    with open_table(path, flags.options().file, [*of_log, of_items[0]], only_start=True) as table:
        header = table.header
    is_described = is_among(of_items[1], header) or is_among(of_items[-1], header)
    return not is_among(of_log[USER], header) and (is_described or not is_among(of_log[TIME], header))
