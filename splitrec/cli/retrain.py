"""The nightly job: `retrain`."""

import tempfile
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from splitrec.cli.export import reading_settings
from splitrec.cli.flags import STORES, FileFlags, KeyPrefix, TrainingFlags, with_flag_groups
from splitrec.cli.publish import MODELS_HELP, Keep
from splitrec.cli.terminal import progress_bar, say
from splitrec.model.bundle.locations import registry_at
from splitrec.model.scratch import scratch_folder
from splitrec.nightly.job import Job
from splitrec.nightly.outcomes import recorded
from splitrec.training.data.readers.items import read_items

_EXIT_STATUSES = {"not_better": 3, "too_few_events": 4}


@with_flag_groups
def retrain(
    models: Annotated[str, Option(metavar="FOLDER", help=MODELS_HELP)],
    flags: TrainingFlags,
    file: FileFlags,
    store: Annotated[str | None, Option(metavar="URL", help=f"{STORES} [default: as for serve]")] = None,
    key_prefix: KeyPrefix = None,
    afresh: Annotated[bool, Option("--afresh", help="Start from random weights, whatever has changed.")] = False,
    keep: Keep = 5,
    exit_zero: Annotated[bool, Option("--exit-zero", help="Exit with 0 in place of 3 or 4, for a scheduler.")] = False,
) -> None:
    """Train on what the store holds, and publish the result if it is no worse than the serving model.

    The exit status is 0 if it was published, 3 if it was worse, and 4 if there were too few new events.
    """
    source = reading_settings(store, key_prefix)
    with (
        recorded(source, say) as record,
        scratch_folder(Path(tempfile.gettempdir(), "retrain")) as scratch,
        progress_bar() as progress,
    ):
        items = read_items(flags.items, file.item_options(), progress) if flags.items else None
        job = Job(registry_at(models), source, flags.settings, items, afresh, keep, flags.device, scratch, progress)
        job.run(record)
    if record.users:
        print(
            f"NDCG@50 on {record.users:,} users' events that neither has learned from: {record.ndcg:.4f} for the new "
            f"model, {record.serving_ndcg:.4f} for {record.serving} (up to {record.margin:.4f} apart may be noise)"
        )
    if record.verdict == "published":
        print(f"Published model {record.model} in {models}")
    else:
        print(f"Not published: {record.message}")
        raise typer.Exit(0 if exit_zero else _EXIT_STATUSES[record.verdict])
