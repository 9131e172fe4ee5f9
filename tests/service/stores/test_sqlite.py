"""What is particular to SQLite: its write lock, its backups, and files that it cannot use."""

import asyncio
import os
import shutil
import sqlite3
import subprocess
import time
from contextlib import closing, contextmanager

import pytest
from filelock import FileLock

from harness import ROOT
from harness.servers import SPLITREC, serving
from splitrec.model.errors import SplitrecError
from splitrec.service.errors import UnavailableError
from splitrec.service.stores.base import TRIMMED_IDS_S, Cursor, ItemRecord, Write
from tests.support.replies import ok, recommend
from tests.support.stores import NOTHING, Driver, first_write
from tests.support.workers import Worker

FORMAT_1 = ROOT / "tests/formats/1/store.sqlite"


@pytest.fixture
def file(tmp_path):
    (folder := tmp_path / "odd ?#%41 name").mkdir()
    return folder / "store.db"


def url_of(file):
    return f"sqlite:///{file}"


def run_sql(file, statement):
    with closing(sqlite3.connect(file, isolation_level=None)) as db:
        return db.execute(statement).fetchall()


@contextmanager
def write_locked(file):
    with closing(sqlite3.connect(file, isolation_level=None)) as db:
        db.execute("BEGIN IMMEDIATE")
        yield


@pytest.mark.parametrize(
    ("change", "message"), [("user_version = 4", "newer splitrec"), ("application_id = 0", "another program")]
)
@pytest.mark.parametrize("create", [True, False])
def test_sqlite_refuses_a_file_that_is_not_for_it(file, change, message, create):
    Driver(url_of(file)).close()
    run_sql(file, f"PRAGMA {change}")
    with pytest.raises(SplitrecError, match=message):
        Driver(url_of(file), create)


@pytest.mark.parametrize("start", [0, 100], ids=["header", "tables"])
def test_a_damaged_file_is_called_damaged(file, start):
    content = FORMAT_1.read_bytes()
    file.write_bytes(content[:start] + b"\xff" * 2000 + content[start + 2000 :])
    with pytest.raises(SplitrecError, match=r"store\.db: it is damaged .* Restore a backup"):
        Driver(url_of(file))


def test_a_key_prefix_is_refused(file):
    with pytest.raises(SplitrecError, match="--key-prefix needs Redis"):
        Driver(url_of(file), key_prefix="shop")


@pytest.mark.parametrize("journal", ["WAL", "DELETE"])
def test_an_older_file_is_migrated_so_that_its_release_refuses_it_but_not_by_a_reader(file, journal):
    shutil.copy(FORMAT_1, file)
    run_sql(file, f"PRAGMA journal_mode = {journal}")
    with write_locked(file):
        with Driver(url_of(file), create=False) as reader:
            assert (reader.users(), reader.trimmed_ids("trimmed")) == ({"org/42", "trimmed"}, b"")
            assert (len(reader.changes_since(Cursor())[0]), reader.item("new")) == (3, None)
        with pytest.raises(SplitrecError, match="locked by another process"):
            Driver(url_of(file), store_timeout_s=0.1)
    assert run_sql(file, "PRAGMA user_version") == [(1,)]
    with Driver(url_of(file)) as store:
        store.write(first_write("u")._replace(trimmed_ids=b"ids"))
        store.put(ItemRecord("new", {"group": b"1"}))
        assert (store.trimmed_ids("u"), store.item("new").fields) == (b"ids", {"group": b"1"})
    assert run_sql(file, "SELECT * FROM pragma_journal_mode, pragma_user_version") == [("wal", 3)]


def test_no_statement_needs_a_function_that_sqlite_gained_after_3_24(file, monkeypatch):
    connect = sqlite3.connect

    def without_iif(*arguments, **options):
        db = connect(*arguments, **options)
        db.set_authorizer(lambda action, _, name, *__: action == sqlite3.SQLITE_FUNCTION and name.lower() == "iif")
        return db

    monkeypatch.setattr(sqlite3, "connect", without_iif)
    with Driver(url_of(file)) as store:
        store.put(ItemRecord("tent", {"title": b'"Tent"'}))
        assert [record.item for record in store.changes_since(Cursor())[0]] == ["tent"]
        assert store.run(store.store.read_document("scenarios")) == (b"", b"")


def test_no_worker_writes_while_another_is_in_a_commit_with_its_checkpoint(file):
    """SQLite's own lock is released before the checkpoint. Before 3.51.3, a write just then could be lost."""
    with Driver(url_of(file), store_timeout_s=0.1) as store:
        with FileLock(f"{file}-lock"), pytest.raises(UnavailableError, match="locked by another process"):
            store.write(first_write("u"))
        assert store.write(first_write("u")) == [True]


def test_reads_go_on_while_a_write_waits_for_the_lock(file):
    async def read_during_a_write():
        with write_locked(file):
            writing = asyncio.create_task(store.store.write([first_write("waiting")]))
            await asyncio.sleep(0.05)
            assert (await store.store.read(["u"]))[0].head == b"v1"
            with pytest.raises(UnavailableError, match="locked"):
                await store.store.write([Write("u", b"v1", b"v1", 1, NOTHING)])
            assert not writing.done()
        return await writing

    with Driver(url_of(file), store_timeout_s=5) as store:
        store.write(first_write("u"))
        assert store.run(read_during_a_write()) == [True]


@pytest.mark.slow
def test_a_service_starts_and_recommends_while_another_process_holds_the_lock(file, bundle):
    with Worker(bundle, url_of(file)) as worker:
        worker.send("u", [("1", "tent", 0)])
    run_sql(file, "DELETE FROM caches")
    with write_locked(file), serving(bundle.folder, url_of(file), "--store-timeout-s", 0.5) as server:
        assert server.post("/events", json={"user": "u", "item": "capo"}).status_code == 503
        assert recommend(server, "u")["items"]
        ok(server.get("/threads/u"))


def test_an_older_backup_may_be_restored_into_a_file_that_is_in_use(file, tmp_path):
    with Driver(url_of(file)) as store:
        store.write(first_write("u")._replace(trimmed_ids=b"ids"))
        assert store.trimmed_ids("u") == b"ids"
        with closing(sqlite3.connect(shutil.copy(FORMAT_1, tmp_path))) as backup, closing(sqlite3.connect(file)) as db:
            backup.backup(db)
        assert (store.trimmed_ids("trimmed"), len(store.changes_since(Cursor())[0])) == (b"", 3)
        assert store.write(first_write("u")._replace(trimmed_ids=b"again")) == [True]
        assert store.trimmed_ids("u") == b"again"


@pytest.mark.parametrize(("retention_s", "later_s"), [(None, TRIMMED_IDS_S + 1), (60, 61)])
def test_trimmed_ids_are_erased_once_they_or_their_history_have_expired(file, monkeypatch, retention_s, later_s):
    with Driver(url_of(file), retention_s=retention_s, state_ttl_s=10**6) as store:
        store.write(first_write("u")._replace(trimmed_ids=b"ids"))
        store.run(store.store.tidy())
        assert store.trimmed_ids("u") == b"ids"
        then_s = time.time() + later_s
        monkeypatch.setattr(time, "time", lambda: then_s)
        assert store.trimmed_ids("u") == b""
        store.run(store.store.tidy())
        assert run_sql(file, "SELECT * FROM trimmed") == []
        assert store.users() == (set() if retention_s else {"u"})


def back_up(kind, live, file):
    """A copy of the older sample, which has lost a user unless it is the sample itself."""
    if kind == "older":
        shutil.copy(FORMAT_1, file)
        run_sql(file, "PRAGMA journal_mode = WAL")
        return
    shutil.copy(FORMAT_1, live)
    with Driver(url_of(live)) as store:
        store.delete("trimmed")
        if kind == "vacuumed":
            run_sql(live, f"VACUUM INTO '{file}'")
        for suffix in {"with its log": ["", "-wal"], "with its index": ["", "-wal", "-shm"]}.get(kind, []):
            shutil.copy(f"{live}{suffix}", f"{file}{suffix}")


def contents(folder):
    """The index is scratch space, which any reader may write to."""
    return {path.name: path.name.endswith("-shm") or path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("kind", ["older", "vacuumed", "with its log", "with its index"])
def test_a_file_that_is_only_read_stays_as_it_is(file, tmp_path, kind):
    back_up(kind, tmp_path / "live.db", file)
    before = contents(file.parent)
    with Driver(url_of(file), create=False) as store:
        assert store.users() == ({"org/42", "trimmed"} if kind == "older" else {"org/42"})
        assert (len(store.changes_since(Cursor())[0]), store.trimmed_ids("trimmed")) == (3, b"")
        with pytest.raises(SplitrecError, match="only for reading"):
            store.delete("trimmed")
    assert contents(file.parent) == before


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["older", "with its log"])
def test_a_backup_is_exported_from_a_read_only_folder(file, tmp_path, kind):
    back_up(kind, tmp_path / "live.db", file)
    for path in file.parent.iterdir():
        path.chmod(0o444)
    file.parent.chmod(0o555)
    # Root could write there all the same, unless it gives up that power.
    as_anyone = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"] * (os.geteuid() == 0)
    files = ["--out", tmp_path / "events.csv", "--items", tmp_path / "items.jsonl"]
    before = contents(file.parent)
    output = subprocess.check_output([*as_anyone, *SPLITREC, "export", "--store", url_of(file), *files], text=True)
    assert "3 items" in output
    assert "org/42,capo" in (tmp_path / "events.csv").read_text()
    assert contents(file.parent) == before
