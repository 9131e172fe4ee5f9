"""A DuckDB database that lasts while one file is read."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import duckdb
from numpy.typing import NDArray

from splitrec.model.scratch import scratch_folder

_FETCH_ROWS = 10_000


@dataclass(frozen=True)
class Database:
    """Text from a user, such as a path, a column's name or a cell, goes in `parameters` and never in `sql`."""

    connection: duckdb.DuckDBPyConnection
    folder: Path  # for scratch files

    def run(self, sql: str, parameters: Sequence[object] = ()) -> list[tuple[Any, ...]]:
        return self.connection.execute(sql, parameters).fetchall()

    def rows(self, sql: str, parameters: Sequence[object] = ()) -> Iterator[tuple[Any, ...]]:
        """Stream a query's rows. The next query ends the stream."""
        result = self.connection.execute(sql, parameters)
        return chain.from_iterable(iter(lambda: result.fetchmany(_FETCH_ROWS), []))

    def arrays(self, sql: str, parameters: Sequence[object] = ()) -> list[NDArray[Any]]:
        """Fetch each column of a query as an array."""
        return list(self.connection.execute(sql, parameters).fetchnumpy().values())


@contextmanager
def scratch_database() -> Iterator[Database]:
    with scratch_folder(Path(tempfile.gettempdir(), "table")) as folder:
        config: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "temp_directory": str(folder / "spilled"),
        }
        try:
            with duckdb.connect(config=config) as connection:
                connection.execute("SET enable_progress_bar = false")
                yield Database(connection, folder)
        except RuntimeError as error:
            # This is how DuckDB reports Ctrl-C or SIGTERM during a query.
            if isinstance(error.__cause__, KeyboardInterrupt | SystemExit):
                raise error.__cause__ from None
            raise
