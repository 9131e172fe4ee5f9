"""Formats the saved speed results as tables."""

from collections.abc import Iterator

from benchmarks.load.routes import PLAIN
from benchmarks.pages import table
from benchmarks.results import Result, Results


def _ratios(*catalogs: Result) -> Iterator[list[str]]:
    def row(name: str, work: str, other: str, kind: str = "reads", figure: str = "per_s") -> list[str]:
        runs = [own[kind] for own in catalogs]
        return [name, *(f"{own[work][figure] / own[other][figure]:.2f}" if work in own else "" for own in runs)]

    def figure(name: str, work: str, key: str, spelling: str) -> list[str]:
        return [name, *(format(own["reads"][work][key], spelling) for own in catalogs)]

    yield figure("The floor, requests/s", "floor", "per_s", ",.0f")
    yield figure("Recommend, requests/s", "recommend", "per_s", ",.0f")
    yield figure("… its p99, ms", "recommend", "p99_ms", ".0f")
    yield figure("… its median on one connection, ms", "alone", "p50_ms", ".1f")
    yield row("That median, to the floor's", "alone", "floor, alone", figure="p50_ms")
    yield row("Recommend, to the floor", "recommend", "floor")
    yield row("… with a filter, a boost and a cap", "rules", "floor")
    yield row("… with those, and another price range in every request", "varying", "floor")
    yield row("… with those, during 1,000 changes to items a second", "changing", "floor")
    yield row("… with those in a scenario's experiment, and `rotate`", "rotate", "floor")
    yield row("… for users with 1,000 events", "long", "floor")
    yield row("… while one user floods late events", "flooded", "floor")
    yield row("One event, to the floor", "event", "floor", "events")
    yield row("… for users with 1,000 events", "long", "floor", "events")


def _routes(*catalogs: Result) -> Iterator[list[str]]:
    for name in catalogs[0]["per_s"]:
        rates = [(own["per_s"][name], own["per_s"][PLAIN]) for own in catalogs]
        yield [name, *(cell for rate, plain in rates for cell in (f"{rate:,.0f}", f"{plain / rate:.1f}"))]


def _commands(*logs: Result) -> Iterator[list[str]]:
    for name in logs[-1]["seconds"]:
        yield [name, *(f"{own['seconds'][name]:.1f}" if name in own["seconds"] else "" for own in logs)]


def _bulk(store: Result, frame: Result) -> Iterator[list[str]]:
    yield ["`splitrec recommend` from Redis, less its start", f"{store['per_s']:,.0f}"]
    yield ["The floor route, in that run", f"{store['floor_per_s']:,.0f}"]
    yield ["`Model.recommend` on a DataFrame", f"{frame['users'] / frame['splitrec_s']:,.0f}"]
    yield ["RecTools' SASRec on the same", f"{frame['users'] / frame['sasrec_s']:,.0f}"]


def _live_items(found: Result) -> Iterator[list[str]]:
    reads = found["reads"]
    yield [
        "A list's cost, to that with the items in the bundle",
        f"{reads['bundled']['per_s'] / reads['live']['per_s']:.2f}",
    ]
    yield ["CPU seconds until a worker is ready", f"{found['ready_cpu_s']:.1f}"]
    yield ["CPU seconds to take the items", f"{found['sent_cpu_s']:.1f}"]
    yield ["… to take them again, unchanged", f"{found['sent_again_cpu_s']:.1f}"]


def _trainings(speed: dict[str, Result]) -> Iterator[list[str]]:
    for name, own in speed.items():
        if (log := name.removeprefix("train ")) != name:
            figures = (f"{own[key]:,.0f}" for key in ("events", "epochs", "seconds", "peak_mb"))
            yield ["Generated, with `--epochs 1`" if log.isdigit() else log, *figures]


def tables(results: Results) -> dict[str, str]:
    speed = results.of("speed")
    catalogs = speed["small"], speed["large"]
    sizes = [f"{own['items']:,} items" for own in catalogs]
    routes = speed["small routes"], speed["large routes"]
    logs = speed["small commands"], speed["large commands"]
    return {
        "ratios": table(["", *sizes], _ratios(*catalogs)),
        "routes": table(
            ["", *(cell for own in routes for cell in (f"Requests/s, {own['items']:,} items", "Cost"))],
            _routes(*routes),
        ),
        "recall": table(
            ["Items", *catalogs[0]["recall"]],
            ([f"{own['items']:,}", *(f"{share:.3f}" for share in own["recall"].values())] for own in catalogs),
        ),
        "live items": table(["100,000 live items", ""], _live_items(speed["live items"])),
        "commands": table(["Seconds", *(f"{own['events']:,} events" for own in logs)], _commands(*logs)),
        "bulk": table(["", "Users/s"], _bulk(speed["bulk"], speed["sasrec"])),
        "training": table(["Log", "Events", "Best epoch", "Seconds", "Peak memory, MB"], _trainings(speed)),
        "workers": table(
            ["Items", "Each worker's own memory", "Peak, with the shared arrays", "Time to be ready"],
            (
                [f"{of['items']:,}", f"{of['private_mb']:.0f} MB", f"{of['peak_mb']:.0f} MB", f"{of['ready_s']:.1f} s"]
                for of in catalogs
            ),
        ),
        "redis": table(
            ["A user with 20 events", "Redis memory"],
            (
                [name, f"{catalogs[0]['redis'][key] / 1000:.2f} kB"]
                for name, key in (("Active", "active"), ("Idle", "expired"))
            ),
        ),
    }
