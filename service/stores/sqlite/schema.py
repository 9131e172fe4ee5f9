"""The SQLite file's tables. docs/formats.md describes them."""

import sqlite3

from splitrec.model.errors import SplitrecError

# It rises only for a change that older workers could not live with. They never look at a table that they do not know.
FORMAT = 1
_APPLICATION_ID = int.from_bytes(b"splt")
_TABLES = {
    "heads": "(user TEXT PRIMARY KEY, head BLOB NOT NULL) WITHOUT ROWID",
    "events": "(arrival INTEGER PRIMARY KEY, user TEXT NOT NULL, event BLOB NOT NULL)",
    "caches": """(user TEXT NOT NULL, slot INTEGER NOT NULL, expires_s REAL NOT NULL,
        state BLOB NOT NULL, trail BLOB NOT NULL, PRIMARY KEY (user, slot))""",
    "retentions": "(user TEXT PRIMARY KEY, expires_s REAL NOT NULL) WITHOUT ROWID",
    "items": """(number INTEGER NOT NULL UNIQUE, item TEXT PRIMARY KEY,
        title BLOB NOT NULL, categories BLOB NOT NULL, available BLOB NOT NULL)""",
}
# A file that an earlier release made lacks these until it is first written to.
_LATER_TABLES = {
    "trimmed": "(user TEXT PRIMARY KEY, expires_s REAL NOT NULL, ids BLOB NOT NULL)",
    "item_fields": "(item TEXT PRIMARY KEY, further BLOB NOT NULL)",
    "item_writes": "(last INTEGER PRIMARY KEY, first INTEGER NOT NULL, id BLOB NOT NULL)",
    "counts": "(number INTEGER PRIMARY KEY, batch BLOB NOT NULL)",
    "count_snapshot": "(number INTEGER PRIMARY KEY, snapshot BLOB NOT NULL)",
    "scenarios": "(stamp BLOB NOT NULL, scenarios BLOB NOT NULL)",
    "activity": "(key BLOB PRIMARY KEY, expires_s REAL NOT NULL, record BLOB NOT NULL)",
    "totals": "(name TEXT PRIMARY KEY, total REAL NOT NULL) WITHOUT ROWID",
}
_INDEXES_AND_TRIGGERS = [
    "INDEX IF NOT EXISTS events_by_user ON events (user)",
    "INDEX IF NOT EXISTS caches_by_expiry ON caches (expires_s)",
    "INDEX IF NOT EXISTS retentions_by_expiry ON retentions (expires_s)",
    "INDEX IF NOT EXISTS trimmed_by_expiry ON trimmed (expires_s)",
    "INDEX IF NOT EXISTS activity_by_expiry ON activity (expires_s)",
    # As a trigger, this also holds when a worker of an earlier release erases the user.
    """TRIGGER IF NOT EXISTS trimmed_go_with_head AFTER DELETE ON heads
        BEGIN DELETE FROM trimmed WHERE user = old.user; END""",
]


def is_empty(db: sqlite3.Connection) -> bool:
    return not db.execute("SELECT 1 FROM sqlite_master").fetchone()


def check_owner(db: sqlite3.Connection, name: str) -> None:
    if db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
        raise SplitrecError(f"{name} {'is empty' if is_empty(db) else 'belongs to another program'}")
    if db.execute("PRAGMA user_version").fetchone()[0] > FORMAT:
        raise SplitrecError(f"{name} was written by a newer splitrec. Upgrade splitrec")


def create_missing(db: sqlite3.Connection) -> None:
    if is_empty(db):
        db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
        db.execute(f"PRAGMA user_version = {FORMAT}")
    for table, columns in (_TABLES | _LATER_TABLES).items():
        db.execute(f"CREATE TABLE IF NOT EXISTS {table} {columns}")
    for statement in _INDEXES_AND_TRIGGERS:
        db.execute(f"CREATE {statement}")


def attach_stand_ins(db: sqlite3.Connection) -> None:
    """Lets a reader find an empty table where the file has none. SQLite looks in the file first.

    A query of such a table must join one that every file has, or it would not notice when the file gains the table.
    """
    db.execute("ATTACH ':memory:' AS stand_ins")
    for table, columns in _LATER_TABLES.items():
        db.execute(f"CREATE TABLE stand_ins.{table} {columns}")
