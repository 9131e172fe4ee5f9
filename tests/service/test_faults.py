"""The fault harness's quick cases. `python -m benchmarks.faults` runs them all."""

import pytest

from harness.faults.cases import complaints, run_case
from harness.faults.traffic import Traffic, is_same_list
from harness.servers import serving

QUICK = ["Redis killed and restarted", "Redis full", "Replies to writes lost", "A swap and a rollback"]
MOVED = "A primary that moves behind one address"


@pytest.mark.slow
@pytest.mark.parametrize("name", QUICK)
def test_a_fault_loses_and_doubles_nothing(redis_installed, bundle, name):
    result = run_case(name, bundle)
    assert complaints(name, result) == []
    assert result["events"] > 100
    assert result["counted"] > 0.5
    assert result["models"] == 2 if "swap" in name else result["answers"]["503"]


@pytest.mark.slow
def test_a_moved_primary_loses_and_doubles_nothing(redis_installed, bundle):
    result = run_case(MOVED, bundle)
    assert complaints(MOVED, result) == []
    assert result["events"] > 100


@pytest.mark.slow
def test_the_audit_notices_a_dead_shard_that_fails_other_users():
    result = {"lost": 0, "extra": 0, "wrong_threads": 0, "wrong_lists": 0, "answers": {"200": 9, "503": 3}}
    result["by_shard"] = {"down": {"503": 3}, "others": {"200": 5, "503": 1}, "ready": {"200": 4}}
    assert complaints("One dead shard of three", result) == ["others: {'200': 5, '503': 1}"]


@pytest.mark.slow
def test_the_audit_notices_a_loss_and_an_extra_event(bundle, tmp_path):
    with serving(bundle.folder, f"sqlite:///{tmp_path}/store.db") as server:
        traffic = Traffic([server], bundle.catalog.ids[:120])
        with traffic.flowing():
            pass
        server.post("/users/merge", json={"from": "user-1", "into": "user-2"})
        result = traffic.audit()
    assert result["lost"] == result["extra"] > 0
    assert result["wrong_threads"] == 2


def test_the_audit_takes_no_empty_or_cut_list_for_the_right_one():
    whole = {"items": [{"item": "a", "score": 2.0}, {"item": "b", "score": 1.0}]}
    empty, cut = {"items": []}, {"items": whole["items"][:1]}
    pairs = [(whole, whole), (empty, whole), (cut, whole), (empty, empty)]
    assert [is_same_list(*pair) for pair in pairs] == [True, False, False, False]
