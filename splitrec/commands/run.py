"""The commands that run or feed a service."""

import signal
import tempfile
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from model.runtime.bundle import verify
from service.scoring.choice import check_device
from service.server import check_surroundings
from service.server import serve as run_workers
from service.settings import ServiceSettings, service_settings
from splitrec.commands.flags import Events, LogFlags, with_flag_groups
from splitrec.importer import send_log
from splitrec.terminal import progress_bar, say
from training.logs.events import read_log

_STORES = "redis://, rediss://, redis+cluster:// or sqlite:///FILE."


def _flag(name: str, text: str) -> str:
    return f"{text} [default: {ServiceSettings.model_fields[name].default}]"


def serve(
    model: Annotated[Path | None, Option(metavar="BUNDLE", help="The bundle to serve.")] = None,
    store: Annotated[str | None, Option(metavar="URL", help=_flag("store", _STORES))] = None,
    host: Annotated[str | None, Option(help=_flag("host", "The address to listen on."))] = None,
    port: Annotated[int | None, Option(help=_flag("port", "The port."))] = None,
    workers: Annotated[int | None, Option(help=_flag("workers", "Processes; each uses one core."))] = None,
    device: Annotated[Literal["auto", "cpu", "cuda"] | None, Option(help=_flag("device", "Where to score."))] = None,
    no_auth: Annotated[bool, Option("--no-auth", help="Allow an open service on a non-loopback host.")] = False,
    history_limit: Annotated[int | None, Option(help=_flag("history_limit", "Events kept for a user."))] = None,
    state_ttl_s: Annotated[int | None, Option(help=_flag("state_ttl_s", "How long idle state is cached."))] = None,
    max_future_s: Annotated[int | None, Option(help=_flag("max_future_s", "How far ahead a time may be."))] = None,
    store_timeout_s: Annotated[float | None, Option(help=_flag("store_timeout_s", "The wait before a 503."))] = None,
) -> None:
    """Serve a bundle. Every flag is also an environment variable: --store is SPLITREC_STORE."""
    settings = service_settings(**locals() | {"no_auth": no_auth or None})
    manifest = verify(settings.model)
    check_device(settings.device, manifest.settings.scoring)
    check_surroundings(settings)
    say(f"Serving model {manifest.id} at {settings.url} (API reference at /docs). Ctrl-C stops it.")
    run_workers(settings)


@with_flag_groups
def import_log(
    events: Events,
    columns: LogFlags,
    url: Annotated[str, Option(help="The running service.")] = "http://127.0.0.1:8000",
) -> None:
    """Send a log to a running service. Safe to repeat."""
    log = read_log(events, columns.options())
    with progress_bar() as progress:
        counts = send_log(log, url, progress)
    print(
        f"Sent {len(log):,} events: {counts['allocated']:,} allocated to threads, {counts['stored']:,} stored "
        f"that the model cannot use, {counts['duplicate']:,} duplicates, {counts['expired']:,} older than the "
        "service keeps"
    )


def demo(
    port: Annotated[int | None, Option(help=_flag("port", "The port."))] = None,
    store: Annotated[str | None, Option(metavar="URL", help=f"{_STORES} [default: a temporary SQLite file]")] = None,
) -> None:
    """Generate a small shop, train on it, load its shoppers and serve them."""
    # By default SIGTERM ends the process at once, and would leave the folder behind.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="splitrec-demo-") as name:
        folder = Path(name)
        settings = service_settings(model=folder / "bundle", port=port, store=store or f"sqlite:///{folder}/demo.db")
        check_surroundings(settings)
        from splitrec.demo import prepare

        with progress_bar() as progress:
            suggestions = prepare(folder, settings, progress)
        print(suggestions, flush=True)
        run_workers(settings)
