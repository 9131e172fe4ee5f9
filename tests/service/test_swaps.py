"""Publishing to a running service, and what its metrics say."""

import os
import re
import shutil
import signal

import pytest
from prometheus_client.parser import text_string_to_metric_families

from harness import ROOT
from harness.servers import serving, wait_until
from splitrec.model.bundle.bundle import open_bundle
from splitrec.model.bundle.locations import registry_at
from tests.support.commands import assert_fails, output_of, splitrec
from tests.support.replies import items_of, ok, post, recommend, stored, threads


@pytest.fixture
def folder(bundle, tmp_path):
    registry_at(tmp_path / "models").publish(bundle, keep=5)
    return tmp_path / "models"


def metric(server, name, **labels):
    families = text_string_to_metric_families(server.get("/metrics").text)
    samples = [sample for family in families for sample in family.samples if sample.name == f"splitrec_{name}"]
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def wait_for(server, model):
    wait_until(lambda: metric(server, "model_workers", model=model) == 2, f"the workers to serve {model}")
    assert metric(server, "model_workers") == 2


@pytest.mark.slow
def test_a_swap_a_damaged_bundle_and_a_rollback(folder, bundle, next_bundle_path, tmp_path, user):
    newer = open_bundle(next_bundle_path)
    with serving(folder, f"sqlite:///{tmp_path}/store.db", "--workers", 2) as server:
        post(server, user, "hammock", "tent")
        ok(server.put("/items", json=[{"item": "hammock", "title": "Net"}, {"item": "tarp", "available": False}]))
        assert newer.id in output_of("publish", next_bundle_path, "--to", folder)
        wait_for(server, newer.id)
        assert threads(server, user)["unallocated"] == []
        assert stored(server, user)[0]["title"] == "Net"
        assert "tarp" not in items_of(recommend(server, user, k=500))

        assert bundle.id in output_of("rollback", folder)
        wait_for(server, bundle.id)
        assert (threads(server, user)["unallocated"], ok(server.get("/model"))["live_items"]) == ([], 1)

        (folder / newer.id / "vectors.npy").unlink()
        (folder / "published.json").write_text(f'{{"format": 1, "models": ["{bundle.id}", "{newer.id}"]}}')
        wait_until(lambda: metric(server, "workers_behind") == 2, "the workers to refuse it")
        assert recommend(server, user)["model"] == bundle.id
        assert sum("vectors.npy is missing" in line["message"] for line in server.logged()) in (2, 3, 4)

        os.kill(server.workers_on()[0], signal.SIGKILL)
        wait_until(lambda: len(server.workers_on(bundle.id)) == 3, "a new worker, on the model that is whole")
        wait_for(server, bundle.id)
        output_of("rollback", folder)
        wait_until(lambda: metric(server, "workers_behind") == 0, "the workers to be content")


@pytest.mark.slow
def test_what_cannot_be_published_or_rolled_back(folder, bundle_path, tmp_path):
    before = (folder / "published.json").read_text()
    (shutil.copytree(bundle_path, tmp_path / "damaged") / "step.onnx").write_text("")
    assert_fails(splitrec("publish", tmp_path / "damaged", "--to", folder), "damaged: step.onnx")
    assert_fails(splitrec("publish", bundle_path, "--to", tmp_path / "damaged"), "is a bundle")
    assert_fails(splitrec("rollback", folder), "no model from before")
    assert (folder / "published.json").read_text() == before


def test_metrics_add_up_over_the_workers(service, user):
    wanted = [
        ("requests_total", {"route": "GET /recommend/{user}", "status": "200"}, 21),
        ("request_seconds_count", {"route": "POST /events"}, 1),
        ("recommendations_total", {"source": "popular"}, 1),
        ("recommendations_total", {"source": "threads"}, 20),
        ("batch_size_sum", {"queue": "recommendations"}, 21),
        ("events_total", {"outcome": "new_thread"}, 2),
        ("events_total", {"outcome": "joined_thread"}, 1),
        ("events_total", {"outcome": "unknown_item"}, 1),
        ("replays_total", {"cause": "threads"}, 1),
        ("queue_depth", {}, 0),
    ]
    before = [metric(service, name, **labels) for name, labels, _ in wanted]
    recommend(service, user)
    post(service, user, "tent", "capo", "sleeping-bag", "unheard-of")
    threads(service, user)
    for _ in range(20):
        ok(service.get(f"/recommend/{user}", headers={"Connection": "close"}))
    gains = [metric(service, name, **labels) - start for (name, labels, _), start in zip(wanted, before, strict=True)]
    assert gains == [gain for _, _, gain in wanted]


def test_alerts_and_the_dashboard_name_only_metrics_that_exist(service, user):
    post(service, user, "tent")
    threads(service, user)
    families = text_string_to_metric_families(service.get("/metrics").text)
    offered = {sample.name for family in families for sample in family.samples}
    for name in ("alerts.yml", "grafana/dashboard.json"):
        named = set(re.findall(r"splitrec_\w+", (ROOT / "deploy/monitoring" / name).read_text()))
        assert named
        assert named <= offered
