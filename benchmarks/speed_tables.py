"""The saved speed results as the tables of docs/performance.md."""

from collections.abc import Iterator

from benchmarks import data_sets as sets
from benchmarks.pages import table
from benchmarks.results import Result, Results


def _judged(value: float, target: float, at_least: bool, unit: str = "×") -> list[str]:
    met = value >= target if at_least else value <= target
    shown = f"{value:.3g}{unit}"
    return [shown if met else f"**{shown}, missed**", f"{'≥' if at_least else '≤'} {target:g}{unit}"]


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


def _targets(small: Result, large: Result, shop: Result) -> Iterator[list[str]]:
    def ratio(runs: Result, work: str, other: str = "floor", figure: str = "per_s") -> float:
        return runs[work][figure] / runs[other][figure]

    reads, events, batches = small["reads"], small["events"], small["batches"]
    yield ["Recommend, to the floor", *_judged(ratio(reads, "recommend"), 0.6, True)]
    yield ["Its p99, to its median", *_judged(reads["recommend"]["p99_ms"] / reads["recommend"]["p50_ms"], 3, False)]
    yield [
        "Its median on one connection, to the floor's",
        *_judged(ratio(reads, "recommend, alone", "floor, alone", "p50_ms"), 2.5, False),
    ]
    yield ["With 1,000,000 items, to the floor", *_judged(ratio(large["reads"], "recommend"), 0.25, True)]
    yield ["… under the 1% filter", *_judged(ratio(large["reads"], "filtered"), 0.25, True)]
    yield ["One event, to the floor", *_judged(ratio(events, "event"), 0.5, True)]
    yield [
        "Events/s in requests of 500, to the floor",
        *_judged(batches["events_per_s"] / batches["floor_per_s"], 4, True),
    ]
    yield ["An event's cost at 1,000 events, to that at 20", *_judged(ratio(events, "event", "long"), 1.3, False)]
    yield ["A recommendation's", *_judged(ratio(reads, "recommend", "recommend, long"), 2, False)]
    yield [
        "Others' p99 in a flood, to that without",
        *_judged(ratio(reads, "recommend, flooded", "recommend", "p99_ms"), 2, False),
    ]
    for name, kind in (("Recommend", "recommend"), ("One event", "event")):
        yield [f"{name} with a key and a catalog, to without", *_judged(ratio(shop[kind], "shop", "plain"), 0.9, True)]
    yield ["Redis memory for a user with 20 events", *_judged(small["redis"]["active"] / 1000, 6, False, " kB")]
    yield ["… once the state has expired", *_judged(small["redis"]["expired"] / 1000, 1.2, False, " kB")]
    yield ["A worker's peak memory with 1,000,000 items", *_judged(large["peak_mb"], 1000, False, " MB")]
    yield ["Its time to be ready", *_judged(large["ready_s"], 10, False, " s")]


def _race(results: Results) -> Iterator[list[str]]:
    for data_set in sets.RACED:
        saved = results.of(data_set.name)
        times, figures = zip(*saved["sasrec curve"]["curve"], strict=True)
        fastest_s = min(later - earlier for earlier, later in zip((0, *times), times, strict=False))
        peer_s = fastest_s * (1 + figures.index(max(figures)))
        own_s = next(spent_s for spent_s, figure in saved["race"]["curve"] if figure >= max(figures))
        yield [
            data_set.name,
            f"{max(figures):.4f}",
            f"{peer_s:.0f} s",
            f"{own_s:.0f} s",
            *_judged(own_s / peer_s, 0.5, False),
        ]


def _scale(runs: list[Result]) -> Iterator[list[str]]:
    for run in runs:
        sizes = (f"{run[name]:,}" for name in ("events", "items"))
        yield [
            *sizes,
            f"{run['cpu_s']:,.0f} s",
            f"{1e6 * run['cpu_s'] / run['events']:.0f} µs",
            f"{run['peak_gb']:.1f} GB",
        ]


def tables(results: Results) -> dict[str, str]:
    speed = results.of("speed")
    small, large = speed["small"], speed["large"]
    recalls = {"1,000,000 grown items": large["recall"], "amazon-games": speed["trained-recall"]["recall"]}
    workers = {f"{small['items']:,}": small, "1,000,000": large}
    return {
        "loads": table(["Work", "Requests/s", "Floor", "p50, ms", "p99, ms"], _loads(small, large)),
        "targets": table(["Measure", "Result", "Target"], _targets(small, large, speed["shop"])),
        "recall": table(
            ["Catalog", "Depth", "No filter", "10% allowed", "1% allowed"],
            (
                [name, f"{of['depth']:,}", *(f"{of[n]:.3f}" for n in ("all", "10%", "1%"))]
                for name, of in recalls.items()
            ),
        ),
        "workers": table(
            ["Items", "Each worker's own memory", "Peak, with the shared arrays"],
            ([name, f"{of['private_mb']:.0f} MB", f"{of['peak_mb']:.0f} MB"] for name, of in workers.items()),
        ),
        "race": table(["Set", "SASRec's best", "SASRec", "splitrec", "Ratio", "Target"], _race(results)),
        "scale": table(
            ["Events", "Items", "CPU time", "An event", "Peak memory"], _scale(list(results.of("scale").values()))
        ),
    }
