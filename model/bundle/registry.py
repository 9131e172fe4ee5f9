"""A model registry: published bundles, each under its model id, and a list that says which is current."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Annotated, TypeVar

from pydantic import BaseModel, Field, ValidationError

from splitrec.model.bundle.bundle import PUBLISHED, Bundle, verify
from splitrec.model.bundle.manifest import MODEL_ID
from splitrec.model.errors import SplitrecError

T = TypeVar("T")

FORMAT = 1


class _Format(BaseModel):
    format: int = FORMAT


class _Published(_Format):
    models: list[Annotated[str, Field(pattern=MODEL_ID)]] = Field(min_length=1)  # the current one is last


class OutOfReachError(SplitrecError):
    """The registry did not answer, which says nothing of its models."""


def packed_list(models: list[str]) -> bytes:
    return _Published(models=models).model_dump_json(indent=2).encode()


class Registry(ABC):
    """A place where nothing is published is taken to be a bundle itself."""

    poll_s: float  # how often a worker looks for a new model

    @abstractmethod
    def exists(self) -> bool: ...

    @abstractmethod
    def is_published(self) -> bool: ...

    @abstractmethod
    def is_unused(self) -> bool:
        """Whether it exists, and holds nothing yet."""

    @abstractmethod
    def fetched(self, model: str | None) -> AbstractContextManager[Path]:
        """A local folder with a published model or, given None, with the bundle that the place itself is."""

    @abstractmethod
    def publish(self, bundle: Bundle, keep: int, replacing: str | None = None) -> None:
        """Copies a bundle in and makes it current. The newest `keep` stay, for rollbacks.

        It fails if the current model is not the one that it is `replacing`, where "" is for none and None for any.
        """

    @abstractmethod
    def roll_back(self) -> tuple[str, str]:
        """Makes the model before the current one current. Gives the ids of the withdrawn and the restored one."""

    @abstractmethod
    def _read_list(self) -> bytes:
        """Raises FileNotFoundError if there is none."""

    def published(self) -> list[str]:
        """The models' ids. The current one is last."""
        try:
            return self._unpacked(self._read_list())
        except FileNotFoundError:
            raise SplitrecError(f"nothing is published in {self}. `splitrec publish` does that") from None

    def current_id(self) -> str | None:
        return self.published()[-1] if self.is_published() else None

    def current(self) -> AbstractContextManager[Path]:
        return self.fetched(self.current_id())

    def open(self, model: str | None, open_one: Callable[[Path], T], kept: ExitStack | None = None) -> T:
        """The local folder lasts until `kept` is closed or, without that, only while it is being opened."""
        with ExitStack() as stack:
            opened = open_one(stack.enter_context(self.fetched(model)))
            if kept:
                kept.push(stack.pop_all())
            return opened

    def open_newest(self, open_one: Callable[[Path], T], kept: ExitStack | None = None) -> T:
        """Opens the current bundle or, if that is damaged, the newest one before it that is whole."""
        models: Sequence[str | None] = self.published() if self.is_published() else [None]
        failures = []
        for model in reversed(models):
            try:
                return self.open(model, open_one, kept)
            except OutOfReachError:
                raise
            except SplitrecError as error:
                failures.append(error)
        raise failures[0]

    def _unpacked(self, text: bytes) -> list[str]:
        try:
            if _Format.model_validate_json(text).format > FORMAT:
                raise SplitrecError(f"{self}/{PUBLISHED} was written by a newer splitrec. Upgrade splitrec")
            return _Published.model_validate_json(text).models
        except ValidationError:
            raise SplitrecError(f"{self}/{PUBLISHED} is damaged. Remove it, and publish a bundle again") from None

    def _with_current(self, before: list[str], model: str, keep: int, replacing: str | None) -> list[str]:
        if replacing is not None and (before[-1] if before else "") not in (replacing, model):
            raise SplitrecError(f"another model was published to {self} meanwhile, and stays. Retrain again")
        return [*(own for own in before if own != model), model][-keep:]

    def _without_current(self, before: list[str]) -> list[str]:
        *earlier, withdrawn = before
        if not earlier:
            raise SplitrecError(f"{self} has no model from before {withdrawn}")
        self.open(earlier[-1], verify)
        return earlier
