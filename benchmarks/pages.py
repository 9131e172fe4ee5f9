"""Puts tables into the docs, so that no figure is copied by hand."""

import re
from collections.abc import Iterable, Mapping, Sequence

MARKED = re.compile(r"<!-- ([\w ]+) -->\n.*?<!-- end -->", re.DOTALL)


def table(header: Sequence[str], rows: Iterable[Sequence[str]], align: str = "-:") -> str:
    """`align` is Markdown's rule for all columns but the first."""
    lines = [f"| {' | '.join(cells)} |" for cells in (header, *rows)]
    return "\n".join([lines[0], "|-|" + f"{align}|" * (len(header) - 1), *lines[1:]])


def filled(page: str, tables: Mapping[str, str]) -> str:
    """Returns the page with each table placed between its `<!-- NAME -->` and the next `<!-- end -->`."""
    return MARKED.sub(lambda found: f"<!-- {found[1]} -->\n{tables[found[1]]}\n<!-- end -->", page)
