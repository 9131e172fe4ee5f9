"""Flags that several commands share."""

import dataclasses
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from splitrec.model.bundle.bundle import Bundle
from splitrec.model.context_values import MAX_KEYS
from splitrec.model.errors import SplitrecError
from splitrec.model.event_types import USUAL_TYPES, NamedTypes, Role
from splitrec.model.settings import PRESETS, Device, Preset, Settings, make_settings
from splitrec.training.config import fresh_settings, parse_assignments, read_config, warm_settings
from splitrec.training.data.dataset import DataFiles
from splitrec.training.data.histories import Ties
from splitrec.training.data.readers.item_columns import ItemOptions
from splitrec.training.data.readers.log_columns import LogOptions
from splitrec.training.data.readers.sources import FileOptions

STORES = "redis://, rediss://, redis+cluster://, redis+sentinel:// or sqlite:///FILE."
Events = Annotated[Path, Argument(help="A log: CSV, JSON, Parquet, a workbook, an archive or a folder of parts.")]
Impressions = Annotated[
    Path | None,
    Option(metavar="FILE", help="Lists that were shown, with the columns list, user, timestamp, item and position."),
]
ServiceUrl = Annotated[str, Option(help="The running service.")]
KeyPrefix = Annotated[
    str | None, Option(help="What Redis keys start with, to keep deployments apart. [default: splitrec]")
]


_MEANINGS: dict[Role, str] = {
    "goal": "that the shop is after",
    "negative": "that hide their item",
    "impression": "that mean only that an item was shown",
}


def role_help(role: Role, how: str) -> str:
    usual = ", ".join(USUAL_TYPES[role])
    return f"Event types {_MEANINGS[role]}. {how} `none` names none. [default: usual, which is {usual}]"


@dataclass(frozen=True)
class FileFlags:
    """With a log, the first two are for the log. With an items file alone, they are for that."""

    separator: Annotated[str | None, Option(help="What is between the cells, if not , ; | :: or a tab.")] = None
    columns: Annotated[str | None, Option(metavar="NAME,NAME", help="The columns of a file with no header.")] = None
    encoding: Annotated[str | None, Option(help="Such as cp1252 or utf-16. [default: UTF-8]")] = None
    skip_bad_rows: Annotated[
        bool, Option("--skip-bad-rows", help="Leave out rows that cannot be used, and count them.")
    ] = False
    items_id_col: Annotated[str | None, Option(help="The items file's column of ids.")] = None
    items_title_col: Annotated[str | None, Option(help="Its column of titles; '' for none.")] = None
    items_category_col: Annotated[str | None, Option(help="Its column of categories; '' for none.")] = None
    missing: Annotated[list[str] | None, Option(help="What stands for no user or item, such as NA. Repeatable.")] = None
    real_id: Annotated[list[str] | None, Option(help="An id that only looks like none. Repeatable.")] = None
    category_separator: Annotated[str | None, Option(help="What is between an item's categories, beside |.")] = None

    def file_options(self) -> FileOptions:
        return FileOptions(self.separator, self.columns, self.encoding, self.skip_bad_rows)

    def item_options(self) -> ItemOptions:
        further = self.items_title_col, self.items_category_col, self.missing or (), self.real_id or ()
        return ItemOptions(None, self.items_id_col, self.category_separator, self.file_options(), *further)


@dataclass(frozen=True)
class RecordFlags:
    user_col: Annotated[str | None, Option(help="The user column, if its name is unusual.")] = None
    item_col: Annotated[str | None, Option(help="The item column.")] = None
    time_col: Annotated[str | None, Option(help="The time column.")] = None
    type_col: Annotated[str | None, Option(help="The event type column; '' for none.")] = None
    id_col: Annotated[str | None, Option(help="The event id column; '' for none.")] = None
    value_col: Annotated[str | None, Option(help="The column of values, such as prices or ratings; '' for none.")] = (
        None
    )
    time_format: Annotated[
        str | None, Option(help="A strptime pattern, such as '%d/%m/%Y %H:%M'; or excel; or order.")
    ] = None
    context_col: Annotated[list[str] | None, Option(help="A column of context, such as country. Repeatable.")] = None

    def options(self) -> LogOptions:
        columns = self.user_col, self.item_col, self.time_col, self.type_col, self.id_col, ""
        context_cols = list(dict.fromkeys(filter(None, self.context_col or ())))
        if len(context_cols) > MAX_KEYS:
            raise SplitrecError(f"a context has at most {MAX_KEYS} keys, so give --context-col no more often")
        return LogOptions(*columns, self.time_format, self.value_col, context_cols=context_cols)


@dataclass(frozen=True)
class LogFlags(RecordFlags, FileFlags):
    items_separator: Annotated[str | None, Option(help="As --separator, for the items file beside a log.")] = None
    items_columns: Annotated[str | None, Option(help="As --columns, for the items file beside a log.")] = None
    items_encoding: Annotated[str | None, Option(help="The items file's encoding. [default: as --encoding]")] = None

    def options(self, thread_col: str | None = "") -> LogOptions:
        further: dict[str, Any] = {"missing": self.missing or (), "real_ids": self.real_id or ()}
        return dataclasses.replace(super().options(), thread_col=thread_col, file=self.file_options(), **further)

    def item_options(self, has_log: bool = True) -> ItemOptions:
        shared = FileOptions(flag_prefix="--items-") if has_log else self.file_options()
        own = self.items_separator or shared.separator, self.items_columns or shared.columns
        file = FileOptions(*own, self.items_encoding or self.encoding, self.skip_bad_rows, shared.flag_prefix)
        return dataclasses.replace(super().item_options(), like=self.item_col, file=file)

    def data_files(
        self,
        events: Path,
        items: Path | None,
        ties: Ties = "file",
        thread_col: str | None = "",
        impressions: Path | None = None,
    ) -> DataFiles:
        return DataFiles(events, items, self.options(thread_col), ties, self.item_options(), impressions)


@dataclass(frozen=True)
class TrainingFlags:
    items: Annotated[Path | None, Option(help="A file of items with their titles and categories.")] = None
    preset: Annotated[Preset, Option(help="Where the settings start from.")] = "default"
    config: Annotated[Path | None, Option(help="A TOML file of settings, such as `tune` writes.")] = None
    set: Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="Change one setting. Repeatable.")] = None
    ignore_type: Annotated[list[str] | None, Option(help="An event type not to learn from. Repeatable.")] = None
    goal_type: Annotated[list[str] | None, Option(help=role_help("goal", "Repeatable."))] = None
    negative_type: Annotated[list[str] | None, Option(help=role_help("negative", "Repeatable."))] = None
    impression_type: Annotated[list[str] | None, Option(help=role_help("impression", "Repeatable."))] = None
    epochs: Annotated[int | None, Option(help="The most epochs to train for.")] = None
    seed: Annotated[int | None, Option(help="The same seed gives the same model.")] = None
    device: Annotated[Device, Option(help="Where to train.")] = "cpu"

    def settings(self, start: Bundle | None = None, afresh: bool = False, stored: NamedTypes | None = None) -> Settings:
        """Start from the preset or the bundle, then apply the file, then `--set`, then flags such as `--epochs`.

        `stored` are a store's roles. They add to the bundle's, as they do in the service.
        """
        named = {"epochs": self.epochs, "seed": self.seed, "ignore_types": self.ignore_type}
        named |= {"goal_types": self.goal_type, "negative_types": self.negative_type}
        named |= {"impression_types": self.impression_type}
        changes = (read_config(self.config) if self.config else {}) | parse_assignments(self.set or [])
        changes |= {name: value for name, value in named.items() if value is not None}
        if stored:
            given = make_settings(**{name: changes[name] for name in NamedTypes._fields if name in changes}).roles.named
            trained = start.manifest.settings.roles.named if start else NamedTypes()
            changes |= trained.extended(stored).replaced(given)._asdict()
        if not start:
            return make_settings(self.preset, **changes)
        if afresh:
            return fresh_settings(start.manifest.settings, PRESETS[self.preset] | changes)
        return warm_settings(start.manifest.settings, PRESETS[self.preset] | changes)


def with_flag_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of a command's dataclass parameters as flags, and hand the command the dataclasses."""
    parameters = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: p.annotation for name, p in parameters.items() if dataclasses.is_dataclass(p.annotation)
    }
    flags = [p for name, p in parameters.items() if name not in groups]
    flags += [p for group in groups.values() for p in inspect.signature(group).parameters.values()]

    @wraps(command)
    def run(**values: Any) -> None:
        built = {
            name: group(*(values.pop(f.name) for f in dataclasses.fields(group))) for name, group in groups.items()
        }
        command(**values, **built)

    run.__signature__ = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in flags])  # type: ignore[attr-defined]
    run.__annotations__ = {p.name: p.annotation for p in flags}
    return run
