import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

_FAR_FUTURE_S = 2**33


@pytest.fixture
def sample(release, tmp_path):
    return shutil.copytree(Path(__file__).with_name(release), tmp_path / "sample")


@pytest.fixture(params=["redis", "sqlite"])
def sample_store(request, sample):
    """What would have expired since the sample was made is kept alive."""
    if request.param == "sqlite":
        with closing(sqlite3.connect(sample / "store.sqlite")) as db, db:
            for (table,) in db.execute(
                "SELECT name FROM sqlite_master WHERE name IN ('activity', 'trimmed')"
            ).fetchall():
                db.execute(f"UPDATE {table} SET expires_s = {_FAR_FUTURE_S}")
        yield f"sqlite:///{sample}/store.sqlite"
        return
    with request.getfixturevalue("redis_servers").RedisServer() as redis:
        for key, dump in json.loads((sample / "redis.json").read_text()).items():
            redis.client.restore(key, 0, bytes.fromhex(dump))
            if key.endswith(":expiry"):
                redis.client.zunionstore(key, {key: _FAR_FUTURE_S})
        yield redis.url
