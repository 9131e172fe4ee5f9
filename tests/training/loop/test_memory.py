"""glibc keeps freed memory during a training, and only then."""

import platform
import subprocess
import sys

import numpy as np
import pytest

from splitrec.model.settings import Settings
from splitrec.training.fit import Fitting
from splitrec.training.loop import memory
from splitrec.training.progress import Progress
from tests.support.data import histories_from

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the thresholds are glibc's")

# It prints how many megabytes the process has kept, at three moments.
FILL_AND_FREE = """
import resource
from pathlib import Path
from splitrec.training.loop.memory import keeping_freed_memory

def resident_mb():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20

def fill_and_free_128_mb():
    [b"x" * 2**23 for _ in range(16)]

start_mb = resident_mb()
with keeping_freed_memory():
    fill_and_free_128_mb()
    print(resident_mb() - start_mb)
print(resident_mb() - start_mb)
fill_and_free_128_mb()
print(resident_mb() - start_mb)
"""


def test_freed_memory_is_kept_only_until_the_end():
    printed = subprocess.check_output([sys.executable, "-c", FILL_AND_FREE], text=True)
    assert list(map(float, printed.split())) == pytest.approx([128, 0, 0], abs=8)


@pytest.mark.parametrize("method", [Fitting.run, Fitting.search])
def test_a_training_that_is_interrupted_sets_the_thresholds_back(monkeypatch, method):
    happened = []
    monkeypatch.setattr(memory, "_set_thresholds", lambda _, thresholds: happened.append(thresholds))

    class Interrupted(Progress):
        def stage(self, description):
            happened.append(description)
            raise KeyboardInterrupt

    histories = histories_from([user + np.arange(4) for user in range(12)])
    with pytest.raises(KeyboardInterrupt):
        method(Fitting(histories, Settings(width=16), progress=Interrupted()))
    assert happened == [memory._IN_TRAINING, "Epoch 1", memory._AFTERWARDS]
