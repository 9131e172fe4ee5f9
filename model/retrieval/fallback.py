"""A retriever on a device that may fail while it serves."""

import logging
from collections.abc import Callable, Sequence

from splitrec.model.entries import Entries
from splitrec.model.inference.query import QueryBatch
from splitrec.model.retrieval.scan import Retriever
from splitrec.model.retrieval.search import Search


class WithCpuFallback:
    """It stays on the CPU after one failure, because most CUDA errors last as long as the process."""

    def __init__(self, on_device: Retriever, open_on_cpu: Callable[[], Retriever]) -> None:
        self._retriever = on_device
        self._open_on_cpu = open_on_cpu
        self.device = on_device.device

    def nearest(self, batch: QueryBatch, searches: Sequence[Search], count: int) -> Entries:
        if self.device != "cpu":
            try:
                return self._retriever.nearest(batch, searches, count)
            except RuntimeError as error:  # torch's errors of a device, and of its memory, are all of this kind
                logging.getLogger("splitrec").error("the GPU has failed, so retrieval goes on with the CPU: %s", error)
                self._retriever = self._open_on_cpu()
                self.device = "cpu"
        return self._retriever.nearest(batch, searches, count)
