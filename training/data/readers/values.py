"""A log's column of values: prices, ratings or seconds watched."""

import numpy as np
from numpy.typing import NDArray

from splitrec.model.errors import SplitrecError, quoted
from splitrec.model.event_types import MAX_VALUE
from splitrec.training.data.readers.cells import Cells
from splitrec.training.progress import Progress

# A comma before three digits could also separate thousands, so such a number is not read.
_DECIMAL_COMMA = "^([-+]?[0-9]+),([0-9]{1,2}|[0-9]{4,})$"
_BLANKS = "('na', 'n/a', 'nan', 'null', 'none')"


def read_values(
    cells: Cells, column: int, role: str, is_chosen: bool, progress: Progress
) -> NDArray[np.float64] | None:
    """Each row's value, or NaN. A column that was found by its name alone is left out if it is not all numbers."""
    if not cells.has(column):
        return None
    text = cells.text(column)
    number = rf"try_cast(regexp_replace({text}, '{_DECIMAL_COMMA}', '\1.\2') AS DOUBLE)"
    is_bad = f"lower({text}) NOT IN {_BLANKS} AND NOT coalesce(abs({number}) <= {MAX_VALUE}, false)"
    for row, found in cells.database.run(f"SELECT rowid, {text} FROM cells WHERE {is_bad} ORDER BY rowid LIMIT 1"):
        problem = f"line {cells.lines[row]}: the {role} {quoted(found)} is not a plain number, such as 1234.5"
        if role != "value":
            raise SplitrecError(problem)
        if is_chosen:
            raise SplitrecError(f"{problem}. To go without values, give --value-col ''")
        progress.note(f"The column of values is left out, because of {problem}")
        return None
    values = cells.database.arrays(f"SELECT coalesce({number}, 'nan'::DOUBLE) FROM cells")[0]
    return None if np.isnan(values).all() else values
