"""The service's settings. Each is a flag of `splitrec serve` and a `SPLITREC_` environment variable."""

import re
from functools import cached_property
from ipaddress import ip_address
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from pydantic import Field, ValidationError, field_validator, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from splitrec.model.bundle.locations import registry_at
from splitrec.model.bundle.registry import Registry
from splitrec.model.errors import SplitrecError, explain, quoted
from splitrec.model.event_types import NamedTypes
from splitrec.model.history import HISTORY_LIMIT
from splitrec.model.settings import Device
from splitrec.model.text.analysis import Language
from splitrec.model.times import MAX_FUTURE_S

ENV_PREFIX = "SPLITREC_"
DEFAULT_MODELS = "models"
SQLITE_PREFIX = "sqlite:///"
Scope = Literal["read", "write", "admin", "public"]

_KEY = re.compile(r"[!-~]{16,256}")
_SECRET = re.compile(r"[!-~]{32,256}")
_ORIGIN = re.compile(r"\*|https?://[^/\s*]+")
_KEY_PREFIX = re.compile(r"[A-Za-z0-9_.:-]{1,64}")
_HOST_NAME = re.compile(r"\*|([\w-]+(\.[\w-]+)*\.?|\[[0-9A-Fa-f:.]+\])(:\d{1,5})?", re.ASCII)


class StoreSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=ENV_PREFIX, env_ignore_empty=True, frozen=True, allow_inf_nan=False)

    store: str = Field("redis://127.0.0.1:6379/0", repr=False)
    key_prefix: str = "splitrec"
    state_ttl_s: int = Field(86_400, ge=1, le=10**9)
    retention_s: int | None = Field(None, ge=0, le=10**9)  # None leaves it to the store, and 0 is for ever
    store_timeout_s: float = Field(2.0, gt=0, le=600)
    wait_replicas: int | None = Field(None, ge=0, le=16)
    volatile_store: bool = False

    @field_validator("key_prefix")
    @classmethod
    def _check_prefix(cls, text: str) -> str:
        if not _KEY_PREFIX.fullmatch(text):
            raise ValueError("a prefix is 1 to 64 letters, digits, '_', '.', ':' and '-'")
        return text

    @property
    def sqlite_file(self) -> Path | None:
        """None unless the store's URL names a SQLite file."""
        name = self.store.removeprefix(SQLITE_PREFIX)
        return None if name in (self.store, "", ":memory:") else Path(name)


class ServiceSettings(StoreSettings):
    model: str | None = None
    host: str = "127.0.0.1"
    port: int = Field(8000, ge=1, le=65535)
    workers: int = Field(1, ge=1, le=256)
    device: Device = "auto"
    # These are lists, separated by commas.
    read_keys: str = Field("", repr=False)
    write_keys: str = Field("", repr=False)
    admin_keys: str = Field("", repr=False)
    public_keys: str = Field("", repr=False)
    token_secrets: str = Field("", repr=False)
    cors_origins: str = ""
    allowed_hosts: str = ""
    goal_types: str = ""
    negative_types: str = ""
    impression_types: str = ""
    token_fields: str = "url,image,group,category,added_at,price"
    segment_item_key: str = ""
    search_language: Language = "english"
    no_auth: bool = False
    token_rate: float = Field(10, gt=0, le=10**6)
    token_goals: bool = False
    history_limit: int = Field(HISTORY_LIMIT, ge=1, le=100_000)
    max_future_s: int = Field(MAX_FUTURE_S, ge=0, le=10**9)
    max_requests: int = Field(512, ge=1, le=4096)
    drain_s: int = Field(0, ge=0, le=600)
    access_log: bool = False

    @field_validator("read_keys", "write_keys", "admin_keys", "public_keys")
    @classmethod
    def _check_keys(cls, text: str) -> str:
        if text and not all(map(_KEY.fullmatch, _listed(text) or [""])):
            raise ValueError("a key is 16 to 256 ASCII characters with no space. Try: openssl rand -hex 24")
        return text

    @field_validator("token_secrets")
    @classmethod
    def _check_secrets(cls, text: str) -> str:
        if text and not all(map(_SECRET.fullmatch, _listed(text) or [""])):
            raise ValueError("a secret is 32 to 256 ASCII characters with no space. Try: openssl rand -hex 32")
        return text

    @field_validator("token_fields")
    @classmethod
    def _keep_none(cls, text: str) -> str:
        """An empty variable counts as unset, so the workers would take no fields for the default ones."""
        return text or ","

    @field_validator("cors_origins")
    @classmethod
    def _check_origins(cls, text: str) -> str:
        for origin in _listed(text):
            if not _ORIGIN.fullmatch(origin):
                raise ValueError(f"{quoted(origin)} is not an origin, such as https://shop.example with no path")
        return text

    @field_validator("allowed_hosts")
    @classmethod
    def _check_hosts(cls, text: str) -> str:
        for name in _listed(text):
            if not _HOST_NAME.fullmatch(name):
                raise ValueError(f"{quoted(name)} is not a host name, such as shop.test with no scheme or path")
        return text

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.named_types.check()
        if {key for key, scope in self.scoped_keys if scope != "public"} & set(_listed(self.public_keys)):
            raise ValueError("anyone can read a public key, so it cannot have another scope too")
        if not (self.is_locked or self.no_auth or _is_loopback(self.host)):
            raise ValueError(
                f"anyone who can reach {self.host} could read and erase users' histories. Set keys (SPLITREC_ADMIN_KEYS"
                "), or give --no-auth if the network or a proxy keeps strangers out"
            )
        return self

    @property
    def scoped_keys(self) -> list[tuple[str, Scope]]:
        texts: dict[Scope, str] = {"read": self.read_keys, "write": self.write_keys, "admin": self.admin_keys}
        texts["public"] = self.public_keys
        return [(key, scope) for scope, text in texts.items() for key in _listed(text)]

    @property
    def secrets(self) -> list[str]:
        return _listed(self.token_secrets)

    @property
    def is_locked(self) -> bool:
        return bool(self.scoped_keys or self.secrets)

    @property
    def named_types(self) -> NamedTypes:
        return NamedTypes(
            *(tuple(_listed(text)) for text in (self.goal_types, self.negative_types, self.impression_types))
        )

    @cached_property
    def public_fields(self) -> frozenset[str]:
        return frozenset(_listed(self.token_fields))

    @property
    def models(self) -> Registry:
        return registry_at(self.model or DEFAULT_MODELS)

    @property
    def awaits_model(self) -> bool:
        """Whether nothing has been published to the models' place yet. Only the default folder may be missing."""
        return self.models.is_unused() if self.model else not self.models.is_published()

    @property
    def origins(self) -> list[str]:
        return _listed(self.cors_origins.lower())

    @property
    def host_names(self) -> list[str]:
        return _listed(self.allowed_hosts.lower())

    @property
    def is_loopback_only(self) -> bool:
        return _is_loopback(self.host)

    @property
    def url(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"http://{host}:{self.port}"

    def as_environment(self) -> dict[str, str]:
        """The settings as environment variables, which is how they reach the workers."""
        values = self.model_dump().items()
        return {ENV_PREFIX + name.upper(): "" if value is None else str(value) for name, value in values}


Kind = TypeVar("Kind", bound=StoreSettings)


def settings_from(kind: type[Kind], /, **flags: Any) -> Kind:
    """Flags that were given, then the environment, then the defaults."""
    try:
        return kind(**{name: value for name, value in flags.items() if value is not None})
    except ValidationError as error:
        raise SplitrecError(explain(error)) from None


def _listed(text: str) -> list[str]:
    return [part.strip() for part in text.split(",") if part.strip()]


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
