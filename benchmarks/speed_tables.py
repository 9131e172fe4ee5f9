"""Formats the saved speed results as the tables of docs/performance.md."""

from collections.abc import Iterator

from benchmarks.pages import table
from benchmarks.results import Result, Results


def _loads(small: Result, large: Result) -> Iterator[list[str]]:
    def row(name: str, runs: Result, work: str, floor: str = "floor") -> list[str]:
        run = runs[work]
        return [
            name,
            f"{run['per_s']:,.0f}",
            f"{runs[floor]['per_s']:,.0f}",
            f"{run['p50_ms']:.1f}",
            f"{run['p99_ms']:.1f}",
        ]

    yield row(f"Recommend, {small['items']:,} items", small["reads"], "recommend")
    yield row("… on one connection", small["reads"], "recommend, alone", "floor, alone")
    yield row("… for users with 1,000 events", small["reads"], "recommend, long")
    yield row("… while one user floods late events", small["reads"], "recommend, flooded")
    yield row("Recommend, 1,000,000 items", large["reads"], "recommend")
    yield row("… in a category with 1% of them", large["reads"], "filtered")
    yield row("One event", small["events"], "event")
    yield row("… for users with 1,000 events", small["events"], "long")
    yield [
        "500 events a request, in events/s",
        *(f"{small['batches'][n]:,.0f}" for n in ("events_per_s", "floor_per_s")),
        "",
        "",
    ]


def _ratios(small: Result, large: Result, shop: Result) -> Iterator[list[str]]:
    def ratio(runs: Result, work: str, other: str = "floor", figure: str = "per_s") -> float:
        return runs[work][figure] / runs[other][figure]

    reads, events, batches = small["reads"], small["events"], small["batches"]
    ratios = {
        "Recommendations/s, to the floor": ratio(reads, "recommend"),
        "… with 1,000,000 items": ratio(large["reads"], "recommend"),
        "… in a category with 1% of them": ratio(large["reads"], "filtered"),
        "Single events/s, to the floor": ratio(events, "event"),
        "Events/s in requests of 500, to the floor": batches["events_per_s"] / batches["floor_per_s"],
        "A recommendation's p99, to its median": reads["recommend"]["p99_ms"] / reads["recommend"]["p50_ms"],
        "Its median on one connection, to the floor's": ratio(reads, "recommend, alone", "floor, alone", "p50_ms"),
        "Its p99 in a flood, to that without": ratio(reads, "recommend, flooded", "recommend", "p99_ms"),
        "Its cost at 1,000 events, to that at 20": ratio(reads, "recommend", "recommend, long"),
        "An event's cost at 1,000 events, to that at 20": ratio(events, "event", "long"),
        "Recommendations/s with a key and a catalog, to without": ratio(shop["recommend"], "shop", "plain"),
        "Single events/s with a key and a catalog, to without": ratio(shop["event"], "shop", "plain"),
    }
    return ([name, f"{value:.2f}×"] for name, value in ratios.items())


def _rules(small: Result, large: Result, scenario: Result) -> Iterator[list[str]]:
    def row(name: str, work: str, other: str, *results: Result) -> list[str]:
        ratios = [f"{own['reads'][work]['per_s'] / own['reads'][other]['per_s']:.2f}×" for own in results]
        return [name, *ratios, ""][:3]

    yield row("No rules, to the floor", "plain", "floor", small, large)
    yield row("A filter, a boost and a cap, to the floor", "rules", "floor", small, large)
    yield row("… with another price range in every request", "varying", "floor", small, large)
    yield row("Those rules during 1,000 changes a second, to without", "changing", "rules", small, large)
    yield row("Those rules in a scenario with an experiment, to spelled out", "scenario", "spelled out", scenario)
    yield row("… with `rotate` too", "rotate", "spelled out", scenario)
    yield ["A worker's peak memory", *(f"{own['peak_mb']:,.0f} MB" for own in (small, large))]


def tables(results: Results) -> dict[str, str]:
    speed = results.of("speed")
    small, large = speed["small"], speed["large"]
    recalls = {"1,000,000 grown items": large["recall"], "amazon-games": speed["trained-recall"]["recall"]}
    workers = {f"{small['items']:,}": small, "1,000,000": large}
    return {
        "loads": table(["Work", "Requests/s", "Floor", "p50, ms", "p99, ms"], _loads(small, large)),
        "ratios": table(["Measure", "Ratio"], _ratios(small, large, speed["shop"])),
        "rules": table(
            ["Measure", f"{small['items']:,} items", "1,000,000"],
            _rules(speed["rules"], speed["large-rules"], speed["scenario"]),
        ),
        "recall under rules": table(
            ["Those rules", "A narrow filter", "A strong boost", "Two boosts"],
            [[f"{share:.3f}" for name, share in speed["large-rules"]["recall"].items() if name != "depth"]],
        ),
        "recall": table(
            ["Catalog", "Depth", "No filter", "10% allowed", "1% allowed"],
            (
                [name, f"{of['depth']:,}", *(f"{of[n]:.3f}" for n in ("all", "10%", "1%"))]
                for name, of in recalls.items()
            ),
        ),
        "workers": table(
            ["Items", "Each worker's own memory", "Peak, with the shared arrays", "Time to be ready"],
            (
                [name, f"{of['private_mb']:.0f} MB", f"{of['peak_mb']:.0f} MB", f"{of['ready_s']:.1f} s"]
                for name, of in workers.items()
            ),
        ),
        "redis": table(
            ["A user with 20 events", "Redis memory"],
            (
                [name, f"{small['redis'][key] / 1000:.2f} kB"]
                for name, key in (("Active", "active"), ("Idle", "expired"))
            ),
        ),
    }
