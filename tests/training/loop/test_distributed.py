"""Two CPU processes under torchrun."""

import sys
from unittest.mock import patch

import pytest
import torch

from harness.servers import free_port
from splitrec.model.bundle.bundle import open_bundle
from splitrec.model.settings import make_settings
from splitrec.training.fit import Fitting
from splitrec.training.loop import distributed
from splitrec.training.loop.embeddings import SparseTable
from tests.support.commands import splitrec
from tests.support.data import histories_from

pytestmark = pytest.mark.slow


def torchrun(module, *arguments):
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--master-addr", "127.0.0.1"]
    done = splitrec(
        "--master-port", free_port(), "-m", module, *arguments, command=command, GLOO_SOCKET_IFNAME=LOOPBACK
    )
    assert done.returncode == 0, done.stderr
    return done


LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"


def test_two_processes_write_one_bundle_that_has_learned(shop, tmp_path):
    flags = ["--epochs", 2, "--set", "width=16", "--set", "lanes=8"]
    done = torchrun("splitrec", "train", shop.events, "--out", tmp_path / "bundle", *flags)
    assert done.stdout.count("Wrote model") == 1
    assert open_bundle(tmp_path / "bundle").manifest.training["validation"]["recall@10"] > 0.2  # 0.02 by chance
    assert [path.name for path in tmp_path.iterdir()] == ["bundle"]


def test_two_processes_end_with_the_same_weights(tmp_path):
    torchrun("tests.training.loop.test_distributed", tmp_path)
    for sparse in (False, True):
        first, second = (torch.load(tmp_path / f"{sparse}-{rank}") for rank in (0, 1))
        torch.testing.assert_close(first["weights"], second["weights"], rtol=0, atol=0)
        assert first["validation"]["recall@10"] == pytest.approx(1, abs=0.2)
        assert first["pickled tensors"] == second["pickled tensors"] == 0
    # With the gradients of `uneven_step`, only row 0 falls. Row 1's add up to less than zero, and row 3 has none.
    for rank in (0, 1):
        assert torch.load(tmp_path / f"uneven-{rank}")[:, 0].sign().tolist() == [-1, 1, 1, 0]


def uneven_step():
    """Three updates of a table: the processes take different numbers of rows, then one takes none, then both do."""
    weights = torch.zeros(4, 2)
    table = SparseTable(weights, make_settings(weight_decay=0))
    by_rank = [{0: 1.0, 1: 1.0}, {1: -3.0}], [{}, {2: -1.0}], [{}, {}]
    for update, gradients in enumerate(by_rank, 1):
        for row, gradient in gradients[distributed.rank()].items():
            (gradient * table.take(torch.tensor([row]))).sum().backward()
        table.step(update, 0.007)
    return weights


if __name__ == "__main__":
    with distributed.process_group(torch.device("cpu")):
        torch.save(uneven_step(), f"{sys.argv[1]}/uneven-{distributed.rank()}")
        reduce_tensor = torch.Tensor.__reduce_ex__
        histories = histories_from([[(user + step) % 40 for step in range(6)] for user in range(120)])
        for sparse in (False, True):
            settings = make_settings(width=16, lanes=4, epochs=3, neighbors=0, sparse_updates=sparse)
            with patch.object(torch.Tensor, "__reduce_ex__", autospec=True, side_effect=reduce_tensor) as pickling:
                trained = Fitting(histories, settings).run()
            saved = {"weights": trained.network.state_dict(), "validation": trained.report["validation"]}
            saved["pickled tensors"] = pickling.call_count
            torch.save(saved, f"{sys.argv[1]}/{sparse}-{distributed.rank()}")
