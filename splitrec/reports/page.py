"""An evaluation as one HTML page, which loads nothing and runs no script."""

from collections.abc import Iterable, Iterator, Sequence
from html import escape
from importlib.resources import files

import numpy as np

from splitrec.reports.text import figure_rows, heading, reason_lines, remarks, thread_lines
from splitrec.training.data.splits import Case
from splitrec.training.evaluation.evaluate import MODEL, Evaluation
from splitrec.training.evaluation.metrics import HEADLINE
from splitrec.training.trained import Trained

_EXAMPLES, _EXAMPLE_EVENTS = 4, range(8, 31)
_COLORS = 6


def evaluation_page(name: str, result: Evaluation, trained: Trained, cases: Sequence[Case]) -> str:
    curve, best = trained.report["curve"], trained.report["epochs"]
    header, *rows = figure_rows(result)
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>splitrec on {escape(name)}</title>
<style>{files(__package__).joinpath("page.css").read_text()}</style>
<h1>splitrec on {escape(name)}</h1>
{_paragraphs([heading(result) + ".", *remarks(result)])}
<h2>Against the baselines</h2>
<p>NDCG@10, with its 95% interval.</p>
<table class="bars">{"".join(_bars(result))}</table>
<div class="wide"><table>{_row(header, "th")}{"".join(map(_row, rows))}</table></div>
<h2>Learning</h2>
<p>The ring marks the best epoch. Neighbors and trends are added after it, so these figures are without them.</p>
<div class="charts">
{_chart("Training loss", [epoch["loss"] for epoch in curve], best)}
{_chart("Validation NDCG@10", [epoch[HEADLINE] for epoch in curve], best)}
</div>
<h2>Reasons</h2>
{_paragraphs(reason_lines(result.reasons)) or "<p>No user has enough events to judge them by.</p>"}
<h2>Threads</h2>
{_paragraphs(thread_lines(result.threads))}
<p>These users are taken at even steps through the log. Each event is numbered by its place in the history.</p>
{"".join(_examples(trained, cases))}
</html>
"""


def _paragraphs(lines: Iterable[str]) -> str:
    return "".join(f"<p>{escape(line)}</p>" for line in lines)


def _row(cells: Sequence[str], tag: str = "td") -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"


def _bars(result: Evaluation) -> Iterator[str]:
    figures = {name: (scored.figures[HEADLINE], scored.margins[HEADLINE]) for name, scored in result.models.items()}
    scale = 100 / (max(map(sum, figures.values())) or 1)
    for name, (value, margin) in sorted(figures.items(), key=lambda entry: -entry[1][0]):
        bar = f'<b class="{"own" if name == MODEL else ""}" style="width: {scale * value:.1f}%"></b>'
        interval = (
            f'<i style="left: {scale * max(0, value - margin):.1f}%; right: {100 - scale * (value + margin):.1f}%">'
        )
        yield f"<tr><td>{escape(name)}</td><td>{value:.4f}</td><td><div>{bar}{interval}</i></div></td></tr>"


def _chart(title: str, values: Sequence[float], best: int) -> str:
    low, high = min(values), max(values)
    xs = np.linspace(60, 385, len(values))
    ys = 170 - 155 * (np.array(values) - low) / (high - low or 1)
    points = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=True))
    return f"""<figure><figcaption>{title}</figcaption>
<svg viewBox="0 0 400 200" role="img" aria-label="{title}: from {values[0]:.4g} to {values[-1]:.4g}">
<path d="M52 15H392M52 170H392"/><polyline points="{points}"/>
<circle cx="{xs[best - 1]:.1f}" cy="{ys[best - 1]:.1f}" r="5"/>
<g text-anchor="end"><text x="48" y="19">{high:.3g}</text><text x="48" y="174">{low:.3g}</text>
<text x="392" y="194">epoch {len(values)}</text></g><text x="56" y="194">epoch 1</text></svg></figure>"""


def _examples(trained: Trained, cases: Sequence[Case]) -> Iterator[str]:
    runtime, catalog = trained.runtime, trained.catalog
    suitable = [case for case in cases if len(case.history) in _EXAMPLE_EVENTS] or [c for c in cases if len(c.history)]
    if not suitable:
        return
    chosen = suitable[:: -(-len(suitable) // _EXAMPLES)]
    _, allocations = runtime.advance(runtime.start([c.user for c in chosen]), [c.history for c in chosen])
    for case, (threads, *_) in zip(chosen, allocations, strict=True):
        lanes: dict[int, str] = {}
        for place, (thread, item) in enumerate(zip(threads[: _EXAMPLE_EVENTS.stop], case.history.items, strict=False)):
            label = escape(catalog.titles[item] or catalog.ids[item])
            lanes[thread] = lanes.get(thread, "") + f"<span><small>{place + 1}</small> <bdi>{label}</bdi></span>"
        listed = "".join(f'<li class="color-{at % _COLORS}">{lane}</li>' for at, lane in enumerate(lanes.values()))
        yield f'<h3>User <bdi>{escape(case.user)}</bdi></h3><ol class="threads">{listed}</ol>'
