"""Users' attributes and impressions in the SQLite store. Each function runs inside a transaction."""

import math
import time
from collections.abc import Sequence
from sqlite3 import Connection

from splitrec.service.stores.base import NO_PROFILE, PAGE, Profile, ProfileChange, ProfilePart


def read(db: Connection, user: str) -> Profile:
    query = "SELECT part, CAST(content AS BLOB) FROM profiles WHERE user = ? AND expires_s > ?"
    parts = db.execute(query, (user, time.time())).fetchall()
    return Profile(**dict(parts)) if parts else NO_PROFILE


def write(db: Connection, part: ProfilePart, change: ProfileChange, kept_s: int | None) -> bool:
    if getattr(read(db, change.user), part) != change.expected:
        return False
    if change.content:
        db.execute("REPLACE INTO profiles VALUES (?, ?, ?, ?)", (change.user, part, _expiry(kept_s), change.content))
    else:
        db.execute("DELETE FROM profiles WHERE user = ? AND part = ?", (change.user, part))
    return True


def renew(db: Connection, part: ProfilePart, users: Sequence[str], kept_s: int | None) -> None:
    expiry = "min(expires_s, ?)" if part == "impressions" else "?"
    update = f"UPDATE profiles SET expires_s = {expiry} WHERE user = ? AND part = ? AND expires_s > ?"
    db.executemany(update, [(_expiry(kept_s), user, part, time.time()) for user in users])


def users_after(db: Connection, part: ProfilePart, last: str) -> list[str]:
    query = f"SELECT user FROM profiles WHERE user > ? AND part = ? AND expires_s > ? ORDER BY user LIMIT {PAGE}"
    return [user for (user,) in db.execute(query, (last, part, time.time()))]


def _expiry(kept_s: int | None) -> float:
    return time.time() + kept_s if kept_s else math.inf
