"""The nightly job, run on a live store as a shop would."""

import asyncio
import re
from datetime import UTC, datetime, timedelta

import pytest

from harness.servers import serving, wait_until
from splitrec.model.bundle.bundle import open_bundle
from splitrec.model.bundle.locations import registry_at
from splitrec.model.errors import SplitrecError
from splitrec.nightly.outcomes import recorded
from splitrec.service.runs import RETRAININGS, Retraining
from splitrec.service.settings import StoreSettings
from splitrec.service.stores import using_store
from tests.support.commands import assert_fails
from tests.support.replies import ok
from tests.support.streams import typed_rows, write_log

HEADER = ("user", "item", "timestamp", "type", "value")
RUINED = ("--afresh", "--set", "learning_rate=1e-9", "--set", "neighbors=0", "--set", "live=false")


@pytest.mark.slow
def test_it_learns_what_has_changed_keeps_a_worse_model_out_and_says_what_it_did(cli, output, bundle, tmp_path):
    models, store, rows = tmp_path / "models", f"sqlite:///{tmp_path}/store.db", typed_rows(900)
    retrain = ("retrain", "--models", models, "--store", store, "--set", "width=16", "--epochs", 2)
    models.mkdir()

    def send(first_user, last_user, renamed=None):
        own = [row for row in rows if first_user <= int(row[0][1:]) < last_user]
        own = [(*row[:3], (renamed or {}).get(row[3], row[3]), row[4]) for row in own]
        output("import", write_log(tmp_path / "events.csv", own, HEADER), "--url", server.url)

    def current():
        return registry_at(models).open_newest(open_bundle)

    def gauge(name):
        return float(re.search(rf"^splitrec_{name}\S* (\S+)", server.get("/metrics").text, re.MULTILINE)[1])

    with serving(models, store) as server:
        assert cli(*retrain).returncode == 4
        send(200, 400)
        assert "Published model" in output(*retrain)
        assert "Not published: the store has 0 events that" in output(*retrain, "--exit-zero")

        send(0, 200)  # these are older than any that it has learned from
        ok(server.put("/items", json={"item": "t0-0", "deleted": True}))
        first = current()
        assert "neither has learned from" in output(*retrain)
        assert set(first.catalog.ids) - set(current().catalog.ids) == {"t0-0"}
        assert current().manifest.training["events"] > 1.5 * first.manifest.training["events"]

        send(400, 650, {"cart": "wishlist"})
        output(*retrain)
        assert "wishlist" in current().runtime.types.names

        send(650, 900)
        ruined = cli(*retrain, *RUINED)
        assert (ruined.returncode, "Not published: the new model is worse" in ruined.stdout) == (3, True)
        assert len(registry_at(models).published()) == 3
        assert_fails(cli("retrain", "--models", bundle.folder, "--store", store), "neither empty nor")

        runs = ok(server.get("/stats"))["retrainings"][::-1]
        assert [(run["verdict"], run["start"]) for run in runs] == [
            ("too_few_events", None),
            ("published", "afresh"),
            ("too_few_events", None),
            ("published", "warm"),
            ("published", "afresh"),
            ("not_better", "afresh"),
            ("failed", None),
        ]
        assert "'wishlist'" in runs[4]["reason"]
        wait_until(lambda: gauge('retraining_timestamp_seconds{verdict="failed"'), "the gauges")
        ended_s = datetime.fromisoformat(runs[5]["ended_at"]).timestamp()
        assert gauge('retraining_timestamp_seconds{verdict="not_better"') == pytest.approx(ended_s, abs=0.01)
        last_s = current().runtime.log_end.time_us / 10**6
        wait_until(lambda: gauge("model_last_event") == last_s, "the newest model")
    assert_fails(cli("publish", bundle.folder, "--to", models), "has only 0 of the 39 items.*--force")
    output("publish", bundle.folder, "--to", models, "--force")
    assert current().id == bundle.id


def test_a_killed_run_counts_as_failed_no_id_is_kept_and_old_runs_are_forgotten(tmp_path):
    settings, start = StoreSettings(store=f"sqlite:///{tmp_path}/store.db"), datetime(2026, 1, 1, tzinfo=UTC)

    async def add_and_read(days):
        async with using_store(settings) as store:
            for day in range(days):
                await RETRAININGS.record(store, Retraining(started_at=start + timedelta(day)))
            return await RETRAININGS.read(store)

    assert [run.verdict for run in asyncio.run(add_and_read(62))] == ["running"] + ["failed"] * 59
    with pytest.raises(SplitrecError), recorded(settings, pytest.fail):
        raise SplitrecError("cannot export the user 'ann': the store's head is damaged")
    newest = asyncio.run(add_and_read(0))[0]
    assert (newest.verdict, "ann'" in newest.message, "cannot export" in newest.message) == ("failed", False, True)
