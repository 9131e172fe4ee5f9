"""Choosing the device to train on."""

import os

import torch

from splitrec.model.errors import SplitrecError
from splitrec.model.gpu.card import why_kernels_fail
from splitrec.training.progress import SILENT, Progress


def pick_device(name: str, progress: Progress = SILENT) -> torch.device:
    """Take a GPU if one was asked for and it runs a kernel. If it does not, `auto` says why and takes the CPU."""
    if name == "cpu":
        return torch.device("cpu")
    # Under `torchrun` each process has a card of its own, and must not start CUDA on another's.
    processes, cards = int(os.environ.get("LOCAL_WORLD_SIZE", 1)), torch.cuda.device_count()
    has_too_few = processes > max(1, cards)
    if has_too_few:
        reason: str | None = f"torch finds {cards} CUDA devices for {processes} processes"
    else:
        reason = why_kernels_fail(f"cuda:{os.environ.get('LOCAL_RANK', 0)}")
    if reason is None:
        return torch.device("cuda")
    # If only its own card fails, a process cannot fall back: the others would wait for it on their GPUs.
    if name == "cuda" or (processes > 1 and not has_too_few):
        raise SplitrecError(f"--device {name}: {reason}. Use --device cpu")
    progress.note(f"Training on the CPU: {reason}")
    return torch.device("cpu")
