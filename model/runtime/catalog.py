"""The items that a model knows. An *id* is the user's text; an *index* is a row of the model's arrays."""

from dataclasses import dataclass
from functools import cached_property


@dataclass(frozen=True)
class Catalog:
    ids: list[str]
    titles: list[str | None]
    categories: list[list[str]]

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def index(self) -> dict[str, int]:
        return {item: at for at, item in enumerate(self.ids)}
