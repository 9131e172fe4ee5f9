"""A GPU that fails after the start costs no list."""

from splitrec.model.retrieval.gpu import GpuRetriever
from tests.support.harness import Worker, in_order
from tests.support.pipelines import with_counts


class OnCpuTensors(GpuRetriever):
    has_failed = False

    def __init__(self, tables, device):
        super().__init__(tables, "cpu")
        self.device = device

    def nearest(self, *asked):
        if self.has_failed:
            raise RuntimeError("CUDA error: unspecified launch failure")
        device, self.device = self.device, "cpu"
        found = super().nearest(*asked)
        self.device = device
        return found


def test_lists_go_on_from_the_cpu_and_it_says_so_once(bundle, tmp_path, monkeypatch):
    logged = []
    monkeypatch.setattr("splitrec.model.retrieval.gpu.GpuRetriever", OnCpuTensors)
    monkeypatch.setattr("logging.Logger.error", lambda _, text, *values: logged.append(text % values))
    with Worker(
        with_counts(bundle, tiers=((10, 32), (500, 64))), f"sqlite:///{tmp_path}/store.db", device="cuda"
    ) as worker:
        worker.send("u", in_order(3))
        before = [entry.item for entry in worker.recommend("u").items]
        assert worker.engine.device == "cuda"
        monkeypatch.setattr(OnCpuTensors, "has_failed", True)
        for _ in range(2):
            assert [entry.item for entry in worker.recommend("u").items] == before
        assert worker.engine.device == "cpu"
    assert ["launch failure" in line for line in logged] == [True]
