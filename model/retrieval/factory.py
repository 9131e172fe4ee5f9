"""Choosing the retriever for a model and a device."""

import logging
from ctypes import CDLL
from functools import partial

from splitrec.model.bundle.graphs import Graph
from splitrec.model.errors import SplitrecError
from splitrec.model.inference.score import Score
from splitrec.model.retrieval.base import Retriever
from splitrec.model.retrieval.exact import ExactRetriever
from splitrec.model.retrieval.exhaustive import ExhaustiveRetriever
from splitrec.model.retrieval.fallback import WithCpuFallback
from splitrec.model.retrieval.index import Index
from splitrec.model.retrieval.indexed import IndexedRetriever

_NO_DRIVER = "this machine has no NVIDIA driver"


def open_retriever(score: Score, scan: Graph | None, index: Index | None, device: str) -> Retriever:
    """`auto` leaves a small catalog on the CPU, where retrieval is a minor part of a request."""
    if score.rows.trained == 0:
        return ExhaustiveRetriever(score)
    if device == "cuda" or (device == "auto" and index and _can_use_cuda()):
        from splitrec.model.retrieval.gpu import GpuRetriever

        return WithCpuFallback(GpuRetriever(score, "cuda"), partial(_open_on_cpu, score, scan, index))
    return _open_on_cpu(score, scan, index)


def _open_on_cpu(score: Score, scan: Graph | None, index: Index | None) -> Retriever:
    if scan is None:
        return ExhaustiveRetriever(score)
    return ExactRetriever(score, scan) if index is None else IndexedRetriever(score, scan, index)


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
