"""Choosing the retriever for a model and a device."""

import logging
from ctypes import CDLL
from functools import partial

from splitrec.model.errors import SplitrecError
from splitrec.model.inference.graphs import Graph
from splitrec.model.inference.runtime import Runtime
from splitrec.model.retrieval.fallback import WithCpuFallback
from splitrec.model.retrieval.index import Index
from splitrec.model.retrieval.indexed import IndexedRetriever
from splitrec.model.retrieval.scan import Retriever, Scan

_NO_DRIVER = "this machine has no NVIDIA driver"


def open_retrievers(runtime: Runtime, scan: Graph | None, index: Index | None, device: str) -> list[Retriever]:
    """Between them they have every item. `auto` leaves a small catalog on the CPU, where one scan does it all."""
    if not (runtime.rows.trained and runtime.settings.has_bounded_products):
        return [Scan(runtime)]
    on_cpu = partial(IndexedRetriever, runtime.tables, scan, index) if scan and index else None
    if device == "cuda" or (device == "auto" and index and _can_use_cuda()):
        from splitrec.model.retrieval.gpu import GpuRetriever

        def of_bundle_alone() -> Scan:
            return Scan(runtime.with_items(runtime.tables, runtime.catalog))

        of_bundle = WithCpuFallback(GpuRetriever(runtime.tables, "cuda"), on_cpu or of_bundle_alone)
        return [of_bundle, Scan(runtime, with_trained=False)]
    return [on_cpu(), Scan(runtime, with_trained=False)] if on_cpu else [Scan(runtime)]


def check_device(device: str, scoring: str) -> None:
    if device == "cuda" and (reason := _why_not_cuda(scoring)):
        raise SplitrecError(f"--device cuda: {reason}. Use --device cpu, or auto")


def _can_use_cuda() -> bool:
    """Logs why not. That is a warning only on a machine that was set up for a GPU."""
    if reason := _why_not_cuda("softmax"):
        level = logging.INFO if reason == _NO_DRIVER else logging.WARNING
        logging.getLogger("splitrec").log(level, "retrieving on the CPU: %s", reason)
    return reason is None


def _why_not_cuda(scoring: str) -> str | None:
    """Returns None if a GPU can be used. Importing torch costs a worker seconds and 200 MB, so that comes last."""
    if scoring == "paper":
        return "a model with scoring=paper is scored on the CPU only"
    try:
        CDLL("libcuda.so.1")
    except OSError:
        return _NO_DRIVER
    try:
        from splitrec.model.retrieval.gpu import why_kernels_fail
    except (ImportError, OSError) as error:
        return f"torch is missing or broken (pip install '.[gpu]'): {error}"
    return why_kernels_fail()
