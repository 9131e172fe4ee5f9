"""Choosing a device, and training on it. The CUDA cases skip without a card. None needs FastAPI, Redis or conftest."""

import logging
from logging.handlers import BufferingHandler

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

from splitrec.model.errors import SplitrecError
from splitrec.model.gpu import choice
from splitrec.model.settings import make_settings
from splitrec.training.fit import Fitting
from splitrec.training.loop import checkpoints
from splitrec.training.progress import Progress
from tests.support.data import histories_from

needs_card = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
CHAINS = histories_from([(user + np.arange(6)) % 40 for user in range(60)])
NO_KERNEL = "CUDA error: no kernel image is available for execution on the device"


def small(preset="default", **changes):
    return make_settings(preset, **{"width": 16, "lanes": 8, "epochs": 1} | changes)


class Notes(Progress):
    def __init__(self):
        self.notes = []

    def note(self, text):
        self.notes.append(text)


@pytest.fixture
def old_card(monkeypatch):
    """Stands in for a card that torch has no kernels for: torch lists it, and everything that is run on it fails."""

    class NoKernels(TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), options=None):
            given = [*arguments, *(options or {}).values()]
            devices = [str(value) for value in given if isinstance(value, str | torch.device)]
            if function is not torch.device and any(device.startswith("cuda") for device in devices):
                raise RuntimeError(f"{NO_KERNEL}\nCUDA kernel errors might be asynchronously reported")
            return function(*arguments, **options or {})

    monkeypatch.setattr(choice, "CDLL", lambda _: None)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    with NoKernels():
        yield


def test_auto_serves_on_the_cpu_if_the_card_cannot_run_a_kernel_and_logs_why(old_card, monkeypatch):
    log = BufferingHandler(10)
    monkeypatch.setattr(logging.getLogger("splitrec"), "handlers", [log])
    assert not choice.is_usable("auto", choice.why_not_cuda())
    assert [(line.levelname, NO_KERNEL in line.getMessage()) for line in log.buffer] == [("WARNING", True)]


def test_auto_trains_on_the_cpu_if_the_card_cannot_run_a_kernel_and_says_why(old_card):
    Fitting(CHAINS, small(), device="auto", progress=(progress := Notes()))
    (note,) = progress.notes
    assert note.startswith("Training on the CPU")
    assert note.endswith(NO_KERNEL)


def test_cuda_is_refused_with_the_reason(old_card):
    with pytest.raises(SplitrecError, match=f"--device cuda: .*{NO_KERNEL}. Use --device cpu"):
        choice.is_usable("cuda", choice.why_not_cuda())
    with pytest.raises(SplitrecError, match=f"--device cuda: .*{NO_KERNEL}. Use --device cpu"):
        Fitting(CHAINS, small(), device="cuda")


def test_under_torchrun_no_process_falls_back_alone(old_card, monkeypatch):
    for name, value in {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "LOCAL_RANK": "1"}.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(SplitrecError, match=f"--device auto: .*cuda:1.*{NO_KERNEL}"):
        Fitting(CHAINS, small(), device="auto")
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "3")
    Fitting(CHAINS, small(), device="auto", progress=(progress := Notes()))
    assert progress.notes == ["Training on the CPU: torch finds 2 CUDA devices for 3 processes"]


@pytest.mark.parametrize("card", ["stand-in", pytest.param("real", marks=needs_card)])
def test_a_checkpoint_keeps_the_cards_generator(tmp_path, monkeypatch, card):
    device, checkpoint = torch.device("cuda"), checkpoints.Checkpoint(tmp_path / "checkpoint", "run")
    options = {"device": device}
    if card == "stand-in":
        options = {"generator": (generator := torch.Generator())}
        monkeypatch.setattr(torch.cuda, "get_rng_state", lambda _: generator.get_state())
        monkeypatch.setattr(torch.cuda, "set_rng_state", lambda state, _: generator.set_state(state))

    def draws_after_resuming(saved_on, resumed_on):
        checkpoint.save(**checkpoints.generator_states(saved_on))
        expected = torch.rand(1).item(), torch.rand(1, **options).item()
        checkpoints.restore_generators(checkpoint.load(), resumed_on)
        return [torch.rand(1).item() == expected[0], torch.rand(1, **options).item() == expected[1]]

    assert draws_after_resuming(device, device) == [True, True]
    # One from a CPU, like one from an earlier release, has no state for a card.
    assert draws_after_resuming(torch.device("cpu"), device) == [True, False]
    assert draws_after_resuming(device, torch.device("cpu")) == [True, False]


@needs_card
@pytest.mark.parametrize("sparse", [False, True])
def test_a_chain_is_learned_on_the_card(tmp_path, sparse):
    trained = Fitting(CHAINS, small(epochs=6, sparse_updates=sparse), device="auto").run(tmp_path / "checkpoint")
    assert trained.pipeline.ranker.run.__self__.is_up
    assert trained.report["validation"]["recall@10"] > 0.8
    assert "cuda_noise" in torch.load(tmp_path / "checkpoint")
