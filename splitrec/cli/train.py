"""The commands that make and measure models: `train`, `evaluate`, `tune` and `refresh`."""

import json
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from splitrec.cli.flags import Events, FileFlags, Impressions, LogFlags, TrainingFlags, with_flag_groups
from splitrec.cli.output_files import check_output, check_replaceable, drafting
from splitrec.cli.terminal import progress_bar, say
from splitrec.model.bundle.bundle import check_destination, open_bundle, verify
from splitrec.model.bundle.locations import registry_at
from splitrec.model.errors import SplitrecError
from splitrec.model.settings import Settings
from splitrec.training import train as training
from splitrec.training.config import read_config, write_config
from splitrec.training.data.histories import Ties
from splitrec.training.data.readers.items import read_items
from splitrec.training.data.splits import DELAY_S, SplitKind

Out = Annotated[Path, Option(metavar="BUNDLE", help="The folder to write. A bundle that is there is replaced.")]
StartFrom = Annotated[
    str | None,
    Option("--from", metavar="BUNDLE", help="A bundle, or a folder of published ones, whose weights to go on from."),
]
TiesFlag = Annotated[Ties, Option(help="The order of a user's events that share a time.")]


@with_flag_groups
def train(
    events: Events,
    out: Out,
    flags: TrainingFlags,
    columns: LogFlags,
    start_from: StartFrom = None,
    impressions: Impressions = None,
) -> None:
    """Train on a log, stopping early, and write a bundle that has learned from every event.

    If it is interrupted, the same command resumes from the last epoch.
    """
    files = columns.data_files(events, flags.items, impressions=impressions)
    with registry_at(start_from).current() if start_from else nullcontext() as folder, progress_bar() as progress:
        start = open_bundle(folder) if folder else None
        trained = training.train(files, out, flags.settings(start), start=start, device=flags.device, progress=progress)
    if trained:
        items, ndcg = len(trained.catalog), trained.report["validation"]["ndcg@10"]
        print(f"Wrote model {verify(out).id} to {out}: {items:,} items, validation NDCG@10 {ndcg:.4f}")


@with_flag_groups
def evaluate(
    events: Events,
    flags: TrainingFlags,
    columns: LogFlags,
    split: Annotated[
        SplitKind | None,
        Option(
            help="Hold out each user's last event or the log's newest tenth, or replay that tenth live. "
            "[default: last, or live with --impressions or --context-col]"
        ),
    ] = None,
    impressions: Impressions = None,
    hours: Annotated[
        float | None, Option(min=0.001, max=10**6, help="Replay the log's newest hours in place of its newest tenth.")
    ] = None,
    goal: Annotated[str | None, Option(metavar="TYPE", help="Judge a replay by the events of this type.")] = None,
    delay_s: Annotated[
        float, Option(min=0, max=10**8, help="Ask for a list at least this long after the user's last event.")
    ] = DELAY_S,
    ties: TiesFlag = "file",
    keep_seen: Annotated[bool, Option("--keep-seen", help="Rank items that the user has already had, too.")] = False,
    thread_col: Annotated[str | None, Option(help="A column of known threads to compare the model's with.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print the figures as JSON.")] = False,
    report: Annotated[Path | None, Option(metavar="FILE", help="Write them as an HTML page too.")] = None,
) -> None:
    """Train on the early part of a log, rank the whole catalog for the rest, and compare with baselines."""
    settings = flags.settings()
    if report:
        check_output(report, "--report", [events, flags.items, flags.config, impressions])
        check_replaceable(report, "--report", "an earlier report", _is_report)
    files = columns.data_files(events, flags.items, ties, thread_col, impressions)
    with progress_bar() as progress:
        model = training.train_and_evaluate(
            files,
            settings,
            split=split,
            keep_seen=keep_seen,
            hours=hours,
            goal=goal,
            delay_s=delay_s,
            device=flags.device,
            progress=progress,
        )
    from splitrec.reports.page import evaluation_page
    from splitrec.reports.text import print_evaluation

    trained, result = model.trained, model.evaluation
    if as_json:
        print(json.dumps(model.as_json(ties), indent=2))
    else:
        print_evaluation(result)
    if report:
        with drafting(report) as draft:
            draft.write_text(evaluation_page(events.name, result, trained, model.split.cases), "utf-8", "replace")
        say(f"Wrote {report}")


@with_flag_groups
def tune(
    events: Events,
    out: Annotated[Path, Option(metavar="CONFIG", help="The TOML file to write, for `train --config`.")],
    flags: TrainingFlags,
    columns: LogFlags,
    minutes: Annotated[float, Option(min=0.01, help="No trial starts after this long.")] = 10,
    ties: TiesFlag = "file",
    split: Annotated[
        SplitKind, Option(help="What `evaluate` will hold out, and tuning therefore never sees.")
    ] = "last",
) -> None:
    """Search for settings that suit a log, on validation events, within a time budget."""
    settings = flags.settings()
    check_output(out, "--out", [events, flags.items])
    check_replaceable(out, "--out", "a file of settings", _is_config)
    files = columns.data_files(events, flags.items, ties)
    with progress_bar() as progress:
        tuned = training.tune_settings(
            files, settings, 60 * minutes, split=split, device=flags.device, progress=progress
        )
    with drafting(out) as draft:
        write_config(draft, tuned.settings)
    print(f"Wrote {out}: NDCG@10 {tuned.figure:.4f} after {tuned.trials} trials, untuned {tuned.untuned_figure:.4f}")


@with_flag_groups
def refresh(
    bundle: Annotated[str, Argument(help="A bundle that was trained with --items, or a folder of published ones.")],
    items: Annotated[Path, Option(help="A file of items with their titles and categories.")],
    out: Out,
    file: FileFlags,
) -> None:
    """Add new catalog items to a bundle, without training."""
    check_destination(out)
    with progress_bar() as progress:
        catalog = read_items(items, file.item_options(), progress)
    from splitrec.training.export.refresh import refresh_bundle

    with registry_at(bundle).current() as folder:
        added, left_out = refresh_bundle(folder, catalog, out)
    if left_out:
        say(f"{left_out:,} new items share no category or title word with the model's, and were not added.")
    print(f"Wrote model {verify(out).id} to {out}: {added:,} items added")


def _is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return b"\n<title>splitrec on " in file.read(1000)


def _is_config(path: Path) -> bool:
    try:
        return path.stat().st_size < 2**20 and read_config(path).keys() <= Settings.model_fields.keys()
    except SplitrecError:
        return False
