"""The commands that switch running servers to another model: `publish` and `rollback`."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from splitrec.model.bundle import registry
from splitrec.model.bundle.bundle import Bundle, open_bundle
from splitrec.model.errors import SplitrecError
from splitrec.model.ranking.pipeline import Pipeline

Keep = Annotated[int, Option(min=2, help="How many models stay in the folder, for rollbacks.")]
_FEW_SHARED = 0.5


def publish(
    bundle: Annotated[Path, Argument(help="What `train` or `refresh` wrote.")],
    to: Annotated[Path, Option(metavar="FOLDER", help="The folder that servers were given as --model.")],
    keep: Keep = 5,
    force: Annotated[
        bool, Option("--force", help="Publish it though it lacks most of the serving model's items.")
    ] = False,
) -> None:
    """Check a bundle, and switch to it every server that watches the folder."""
    opened = open_bundle(bundle)
    Pipeline.of(opened)  # it runs the model once
    if not force and (problem := _few_shared_items(opened, to)):
        raise SplitrecError(problem)
    registry.publish(opened, to, keep)
    print(f"Published model {opened.id} in {to}")


def _few_shared_items(bundle: Bundle, folder: Path) -> str | None:
    """A bundle of another shop, or of a log whose ids are spelled otherwise, knows few of the current one's items."""
    with suppress(SplitrecError, OSError):
        current = registry.open_newest(folder, open_bundle)
        shared = sum(item in bundle.catalog.index for item in current.catalog.ids)
        if shared < _FEW_SHARED * len(current.catalog):
            return (
                f"{bundle.folder} has only {shared:,} of the {len(current.catalog):,} items of the serving model "
                f"{current.id}, so it was not published. If it is the right bundle, give --force"
            )
    return None


def rollback(folder: Annotated[Path, Argument(help="The folder that was published to.")]) -> None:
    """Switch every server that watches the folder back to the model before."""
    withdrawn, current = registry.roll_back(folder)
    print(f"Withdrew model {withdrawn}. {folder} is back at {current}")
