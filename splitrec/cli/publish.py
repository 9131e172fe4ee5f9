"""The commands that switch running servers to another model: `publish` and `rollback`."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from splitrec.model.bundle.bundle import Bundle, open_bundle
from splitrec.model.bundle.locations import registry_at
from splitrec.model.bundle.registry import Registry
from splitrec.model.errors import SplitrecError
from splitrec.model.ranking.pipeline import Pipeline

Keep = Annotated[int, Option(min=2, help="How many models stay in the folder, for rollbacks.")]
MODELS_HELP = "The folder, or s3://BUCKET/PREFIX, that servers were given as --model."
_FEW_SHARED = 0.5


def publish(
    bundle: Annotated[Path, Argument(help="What `train` or `refresh` wrote.")],
    to: Annotated[str, Option(metavar="FOLDER", help=MODELS_HELP)],
    keep: Keep = 5,
    force: Annotated[
        bool, Option("--force", help="Publish it though it lacks most of the serving model's items.")
    ] = False,
) -> None:
    """Check a bundle, and switch to it every server that watches the folder."""
    opened, models = open_bundle(bundle), registry_at(to)
    Pipeline.of(opened)  # it runs the model once
    if not force and (problem := _few_shared_items(opened, models)):
        raise SplitrecError(problem)
    models.publish(opened, keep)
    print(f"Published model {opened.id} in {to}")


def _few_shared_items(bundle: Bundle, models: Registry) -> str | None:
    """A bundle of another shop, or of a log whose ids are spelled otherwise, knows few of the current one's items."""
    with suppress(SplitrecError, OSError):
        current = models.open_newest(open_bundle)
        shared = sum(item in bundle.catalog.index for item in current.catalog.ids)
        if shared < _FEW_SHARED * len(current.catalog):
            return (
                f"{bundle.folder} has only {shared:,} of the {len(current.catalog):,} items of the serving model "
                f"{current.id}, so it was not published. If it is the right bundle, give --force"
            )
    return None


def rollback(folder: Annotated[str, Argument(help=MODELS_HELP)]) -> None:
    """Switch every server that watches the folder back to the model before."""
    withdrawn, current = registry_at(folder).roll_back()
    print(f"Withdrew model {withdrawn}. {folder} is back at {current}")
