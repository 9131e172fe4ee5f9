"""The commands that run a service: `serve` and `demo`."""

import asyncio
import signal
import sys
import tempfile
import time
from pathlib import Path
from threading import Thread
from typing import Annotated

from typer import Option

from splitrec.cli.flags import STORES, KeyPrefix, role_help
from splitrec.cli.terminal import progress_bar, say
from splitrec.demo.shop import write_shop
from splitrec.model.bundle.bundle import verify
from splitrec.model.bundle.starter import UNTRAINED, starter_bundle
from splitrec.model.errors import SplitrecError
from splitrec.model.gpu.choice import check_device
from splitrec.model.scratch import scratch_folder
from splitrec.model.settings import Device
from splitrec.service.settings import ServiceSettings, settings_from

_KEYS = "separated by commas."
_KEPT_LIST = "Separate them by commas. The store keeps them."
AllowedHosts = Annotated[
    str | None, Option(help="Host names that browsers may call it by while it has no keys, separated by commas, or *.")
]
VolatileStore = Annotated[bool, Option("--volatile-store", help="Start on a store that can lose acknowledged events.")]


def _help_with_default(name: str, text: str) -> str:
    return f"{text} [default: {ServiceSettings.model_fields[name].default}]"


def serve(
    model: Annotated[
        str | None,
        Option(metavar="PATH", help="A bundle, or a folder or s3://BUCKET/PREFIX to publish to. [default: models]"),
    ] = None,
    store: Annotated[str | None, Option(metavar="URL", help=_help_with_default("store", STORES))] = None,
    key_prefix: KeyPrefix = None,
    host: Annotated[str | None, Option(help=_help_with_default("host", "The address to listen on."))] = None,
    port: Annotated[int | None, Option(help=_help_with_default("port", "The port."))] = None,
    workers: Annotated[int | None, Option(help=_help_with_default("workers", "Processes; each uses one core."))] = None,
    device: Annotated[Device | None, Option(help=_help_with_default("device", "Where to score."))] = None,
    read_keys: Annotated[str | None, Option(help=f"Keys for recommendations, {_KEYS}")] = None,
    write_keys: Annotated[str | None, Option(help=f"Keys for events, {_KEYS}")] = None,
    admin_keys: Annotated[str | None, Option(help=f"Keys for every route, {_KEYS}")] = None,
    public_keys: Annotated[str | None, Option(help=f"Keys for Segment's SDKs in pages and apps, {_KEYS}")] = None,
    segment_item_key: Annotated[
        str | None,
        Option(help="The property of Segment's messages that names the item. [default: product_id, item_id or sku]"),
    ] = None,
    search_language: Annotated[
        str | None, Option(help="Whose stemmer searches use, such as german, or none. [default: english]")
    ] = None,
    token_secrets: Annotated[str | None, Option(help=f"Secrets that sign users' tokens, {_KEYS}")] = None,
    token_rate: Annotated[
        float | None, Option(help=_help_with_default("token_rate", "Events and lists a second for a user's token."))
    ] = None,
    token_fields: Annotated[
        str | None, Option(help=_help_with_default("token_fields", "What a token may read, filter, boost or cap by."))
    ] = None,
    token_goals: Annotated[
        bool, Option("--token-goals", help="Let a token send goals, and values of returns.")
    ] = False,
    no_auth: Annotated[bool, Option("--no-auth", help="Allow an open service on a non-loopback host.")] = False,
    cors_origins: Annotated[
        str | None, Option(help="Sites whose pages may call it, separated by commas, or *.")
    ] = None,
    allowed_hosts: AllowedHosts = None,
    goal_types: Annotated[str | None, Option(help=role_help("goal", _KEPT_LIST))] = None,
    negative_types: Annotated[str | None, Option(help=role_help("negative", _KEPT_LIST))] = None,
    impression_types: Annotated[str | None, Option(help=role_help("impression", _KEPT_LIST))] = None,
    history_limit: Annotated[
        int | None, Option(help=_help_with_default("history_limit", "Events in a history. Older ones are archived."))
    ] = None,
    retention_s: Annotated[
        int | None,
        Option(help="Erase a user this long after their last event arrived; 0 is never. The store keeps it."),
    ] = None,
    state_ttl_s: Annotated[
        int | None, Option(help=_help_with_default("state_ttl_s", "How long idle state is cached."))
    ] = None,
    max_future_s: Annotated[
        int | None, Option(help=_help_with_default("max_future_s", "How far ahead a time may be."))
    ] = None,
    store_timeout_s: Annotated[
        float | None, Option(help=_help_with_default("store_timeout_s", "The wait before a 503."))
    ] = None,
    wait_replicas: Annotated[
        int | None, Option(help="Replicas that a write awaits. [default: 1 where the store relies on one]")
    ] = None,
    volatile_store: VolatileStore = False,
    max_requests: Annotated[
        int | None, Option(help=_help_with_default("max_requests", "Requests that a worker holds. Others get 503."))
    ] = None,
    drain_s: Annotated[
        int | None, Option(help=_help_with_default("drain_s", "How long to go on serving after SIGTERM."))
    ] = None,
    access_log: Annotated[
        bool, Option("--access-log", help="Log every request, by its route and never its user.")
    ] = False,
) -> None:
    """Serve a model. Until one is published, it collects events and answers from trends and item content.

    Give keys and secrets as variables, which `ps` does not show.
    """
    settings = settings_from(ServiceSettings, **{name: value for name, value in locals().items() if value is not False})
    manifest = starter_bundle().manifest if settings.awaits_model else settings.models.open_newest(verify)
    check_device(settings.device, manifest.settings.scoring)
    from splitrec.service import server  # FastAPI takes a second to import, which the other commands are spared

    server.check_surroundings(settings)
    if sys.stderr.isatty():  # elsewhere the log is all JSON
        served = "with no model" if manifest.id == UNTRAINED else f"model {manifest.id}"
        say(f"Serving {served} at {settings.url}, with the console at /ui. Ctrl-C stops it.")
        if manifest.id == UNTRAINED:
            say(f"It will take the first one published to {settings.models} by `retrain` or `publish`")
    server.serve(settings)


def demo(
    port: Annotated[int | None, Option(help=_help_with_default("port", "The port."))] = None,
    store: Annotated[str | None, Option(metavar="URL", help=f"{STORES} [default: a temporary SQLite file]")] = None,
    key_prefix: KeyPrefix = None,
    allowed_hosts: AllowedHosts = None,
    volatile_store: VolatileStore = False,
    experiment: Annotated[bool, Option("--experiment", help="Run an experiment with simulated shoppers.")] = False,
    files: Annotated[
        Path | None, Option(metavar="FOLDER", help="Only write the shop's events.csv and items.csv there.")
    ] = None,
) -> None:
    """Generate a small shop, train on it, load its shoppers and serve them."""
    if files:
        return _write_files(files)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # it is how a demo is meant to end
    flags = {"port": port, "key_prefix": key_prefix, "allowed_hosts": allowed_hosts}
    flags["volatile_store"] = volatile_store or not store
    with scratch_folder(Path(tempfile.gettempdir(), "demo")) as folder:
        settings = settings_from(
            ServiceSettings, model=str(folder / "bundle"), store=store or f"sqlite:///{folder}/demo.db", **flags
        )
        check_device(settings.device, "softmax")
        from splitrec.service import server

        server.check_surroundings(settings)
        from splitrec.demo.claim import claim_store

        asyncio.run(claim_store(settings))
        if store:
            say("The demo's shoppers will be added to the store that --store or SPLITREC_STORE names, and stay there")
        from splitrec.demo.experiment import run_experiment
        from splitrec.demo.prepare import prepare

        with progress_bar() as progress:
            suggestions = prepare(folder, settings, progress)
        print(suggestions, flush=True)
        if experiment:
            Thread(target=run_experiment, args=[settings], daemon=True).start()
        server.serve(settings)


def _write_files(folder: Path) -> None:
    for path in (folder / "events.csv", folder / "items.csv"):
        if path.exists():
            raise SplitrecError(f"{path} exists, and is not replaced. Name another folder")
    folder.mkdir(parents=True, exist_ok=True)
    shop = write_shop(folder, end_s=int(time.time()))
    print(f"Wrote a synthetic shop: {shop.events} and {shop.items}")
