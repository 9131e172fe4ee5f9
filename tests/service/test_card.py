"""A service whose workers share a card's process. CPU tensors stand in for the card."""

import multiprocessing
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.servers import SPLITREC, free_port, running, wait_until
from splitrec.model.gpu.choice import ADDRESS_VARIABLE
from splitrec.service.card import card_process
from tests.support.data import T0


@pytest.mark.slow
def test_workers_rank_on_one_card_stay_awake_while_it_works_and_go_on_without_it(bundle, tmp_path):
    port, store = free_port(), f"sqlite:///{tmp_path}/store.db"
    serve = [*SPLITREC, "serve", "--model", bundle.folder, "--store", store, "--port", port, "--device", "cuda"]
    others = multiprocessing.active_children()
    with (
        card_process("cpu") as (address, reason),
        running([*serve, "--workers", 2], port, **{ADDRESS_VARIABLE: address}) as server,
    ):
        (card,) = set(multiprocessing.active_children()) - set(others)
        wait_until(lambda: len(server.workers_on()) == 2, "both workers")
        assert (reason, [line["device"] for line in server.logged() if "device" in line]) == (None, ["cuda"] * 2)
        for worker in server.workers_on():
            assert "libtorch" not in open(f"/proc/{worker}/maps").read()  # noqa: SIM115

        def listed():
            return [own["item"] for own in server.get("/recommend/u").raise_for_status().json()["items"]]

        server.post("/events", json={"user": "u", "item": "tent", "timestamp": T0}).raise_for_status()
        before = listed()
        os.kill(card.pid, signal.SIGSTOP)
        with ThreadPoolExecutor(1) as pool:
            waiting = pool.submit(listed)
            assert all(server.get("/health/live").is_success for _ in range(50))
            assert not waiting.done()
            os.kill(card.pid, signal.SIGCONT)
            assert waiting.result() == before

        card.kill()
        assert [listed() for _ in range(3)] == [before] * 3
        failures = [line["pid"] for line in server.logged() if "the GPU has failed" in line["message"]]
        assert 1 <= len(failures) == len(set(failures))
        assert server.get("/model").json()["device"] == "cpu"
