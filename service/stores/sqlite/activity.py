"""Scenarios, users' activity and experiments' totals in the SQLite store. Each function runs inside a transaction."""

from collections.abc import Sequence
from sqlite3 import Connection

from splitrec.service.stores.base import ActivityChange, Scenarios

# The joins match nothing. schema.py's `attach_stand_ins` says why they are needed.
_SCENARIOS, _ACTIVITY, _TOTALS = (f"{table} LEFT JOIN heads ON 0" for table in ("scenarios", "activity", "totals"))


def read_scenarios(db: Connection, known_stamp: bytes) -> Scenarios:
    query = f"SELECT stamp, iif(stamp = ?, x'', CAST(scenarios AS BLOB)) FROM {_SCENARIOS}"
    return Scenarios(*db.execute(query, (known_stamp,)).fetchone() or ())


def write_scenarios(db: Connection, expected_stamp: bytes, scenarios: Scenarios) -> bool:
    if is_unchanged := read_scenarios(db, expected_stamp).stamp == expected_stamp:
        db.execute("DELETE FROM scenarios")
        db.execute("INSERT INTO scenarios VALUES (?, ?)", scenarios)
    return is_unchanged


def read_record(db: Connection, key: bytes) -> bytes:
    row = db.execute(f"SELECT CAST(record AS BLOB) FROM {_ACTIVITY} WHERE key = ?", (key,)).fetchone()
    return row[0] if row else b""


def write_record(db: Connection, change: ActivityChange) -> bool:
    if read_record(db, change.key) != change.expected:
        return False
    if change.record:
        db.execute("REPLACE INTO activity VALUES (?, ?, ?)", (change.key, change.expires_s, change.record))
    else:
        db.execute("DELETE FROM activity WHERE key = ?", (change.key,))
    add = "INSERT INTO totals VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET total = total + excluded.total"
    db.executemany(add, change.increments.items())
    return True


def read_totals(db: Connection, names: Sequence[str]) -> list[float]:
    query = f"SELECT total(total) FROM {_TOTALS} WHERE name = ?"
    return [db.execute(query, (name,)).fetchone()[0] for name in names]


def drop_totals(db: Connection, names: Sequence[str]) -> None:
    db.executemany("DELETE FROM totals WHERE name = ?", [(name,) for name in names])
