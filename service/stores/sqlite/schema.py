"""The SQLite file's tables, and bringing an older file up to date. docs/formats.md describes them."""

import sqlite3

from splitrec.model.errors import SplitrecError

FORMAT = 3  # it rises when an older release would misread the file. Files of formats 1 and 2 both say 1
_APPLICATION_ID = int.from_bytes(b"splt")
_TABLES = {
    "heads": "(user TEXT PRIMARY KEY, head BLOB NOT NULL) WITHOUT ROWID",
    "events": "(arrival INTEGER PRIMARY KEY, user TEXT NOT NULL, event BLOB NOT NULL)",
    "archives": "(arrival INTEGER PRIMARY KEY, user TEXT NOT NULL, block BLOB NOT NULL)",
    "caches": """(user TEXT NOT NULL, slot INTEGER NOT NULL, expires_s REAL NOT NULL,
        state BLOB NOT NULL, trail BLOB NOT NULL, PRIMARY KEY (user, slot))""",
    "retentions": "(user TEXT PRIMARY KEY, expires_s REAL NOT NULL) WITHOUT ROWID",
    "trimmed": "(user TEXT PRIMARY KEY, expires_s REAL NOT NULL, ids BLOB NOT NULL)",
    "profiles": """(user TEXT NOT NULL, part TEXT NOT NULL, expires_s REAL NOT NULL, content BLOB NOT NULL,
        PRIMARY KEY (user, part))""",
    "markers": "(key BLOB PRIMARY KEY, expires_s REAL NOT NULL, content BLOB NOT NULL)",
    "items": """(number INTEGER NOT NULL UNIQUE, item TEXT PRIMARY KEY,
        title BLOB NOT NULL, categories BLOB NOT NULL, available BLOB NOT NULL)""",
    "item_fields": "(item TEXT PRIMARY KEY, further BLOB NOT NULL)",
    "item_writes": "(last INTEGER PRIMARY KEY, first INTEGER NOT NULL, id BLOB NOT NULL)",
    "counts": "(number INTEGER PRIMARY KEY, batch BLOB NOT NULL)",
    "count_snapshot": "(number INTEGER PRIMARY KEY, snapshot BLOB NOT NULL)",
    "documents": "(name TEXT PRIMARY KEY, stamp BLOB NOT NULL, content BLOB NOT NULL)",
    "activity": "(key BLOB PRIMARY KEY, expires_s REAL NOT NULL, record BLOB NOT NULL)",
    "totals": "(name TEXT PRIMARY KEY, total REAL NOT NULL) WITHOUT ROWID",
}
_INDEXES = {
    "user": ("events", "archives"),
    "expires_s": ("caches", "retentions", "trimmed", "markers", "activity", "profiles"),
}
_INDEX_NAMES = {"user": "by_user", "expires_s": "by_expiry"}


def is_empty(db: sqlite3.Connection) -> bool:
    return not db.execute("SELECT 1 FROM sqlite_master").fetchone()


def format_of(db: sqlite3.Connection) -> int:
    return db.execute("PRAGMA user_version").fetchone()[0]


def is_behind(db: sqlite3.Connection) -> bool:
    """A new table that no older release would miss does not raise the format."""
    tables = {name for (name,) in db.execute("SELECT name FROM sqlite_master")}
    return format_of(db) < FORMAT or not tables >= _TABLES.keys()


def check_owner(db: sqlite3.Connection, name: str) -> None:
    if db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
        raise SplitrecError(f"{name} {'is empty' if is_empty(db) else 'belongs to another program'}")
    if format_of(db) > FORMAT:
        raise SplitrecError(f"{name} was written by a newer splitrec. Upgrade splitrec")


def migrate(db: sqlite3.Connection) -> None:
    """Gives an empty or an older file this release's tables. It runs inside a transaction."""
    for table, columns in _TABLES.items():
        db.execute(f"CREATE TABLE IF NOT EXISTS {table} {columns}")
    for column, tables in _INDEXES.items():
        for table in tables:
            db.execute(f"CREATE INDEX IF NOT EXISTS {table}_{_INDEX_NAMES[column]} ON {table} ({column})")
    if db.execute("SELECT 1 FROM sqlite_master WHERE name = 'scenarios'").fetchone():
        db.execute("INSERT INTO documents SELECT 'scenarios', stamp, scenarios FROM scenarios")
        db.execute("DROP TABLE scenarios")
    db.execute("DROP TRIGGER IF EXISTS trimmed_go_with_head")
    db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
    db.execute(f"PRAGMA user_version = {FORMAT}")
