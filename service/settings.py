"""The service's settings. Each is a flag of `splitrec serve` and a `SPLITREC_` environment variable."""

from ipaddress import ip_address
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, ValidationError, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from model.errors import SplitrecError, explain
from model.history import HISTORY_LIMIT

ENV_PREFIX = "SPLITREC_"


class ServiceSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=ENV_PREFIX, env_ignore_empty=True, frozen=True, allow_inf_nan=False)

    model: Path
    store: str = Field("redis://127.0.0.1:6379/0", repr=False)
    host: str = "127.0.0.1"
    port: int = Field(8000, ge=1, le=65535)
    workers: int = Field(1, ge=1, le=256)
    device: Literal["auto", "cpu", "cuda"] = "auto"
    no_auth: bool = False
    history_limit: int = Field(HISTORY_LIMIT, ge=1, le=100_000)
    state_ttl_s: int = Field(86_400, ge=1, le=10**9)
    max_future_s: int = Field(3600, ge=0, le=10**9)
    store_timeout_s: float = Field(2.0, gt=0, le=600)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.no_auth and not _is_loopback(self.host):
            raise ValueError(
                f"anyone who can reach {self.host} could read and erase users' histories. Give --no-auth if "
                "the network or a proxy keeps strangers out"
            )
        return self

    @property
    def url(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"http://{host}:{self.port}"

    def as_environment(self) -> dict[str, str]:
        """How the settings reach the workers."""
        return {ENV_PREFIX + name.upper(): str(value) for name, value in self}


def service_settings(**flags: Any) -> ServiceSettings:
    """Flags that were given, then the environment, then the defaults."""
    try:
        return ServiceSettings(**{name: value for name, value in flags.items() if value is not None})
    except ValidationError as error:
        raise SplitrecError(explain(error).replace("model: Field required", "give a bundle with --model")) from None


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
