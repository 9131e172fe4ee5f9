"""Whether a machine has a GPU that works, and whether a model has a use for one."""

import logging
import os
from ctypes import CDLL

from splitrec.model.bundle.bundle import Bundle
from splitrec.model.errors import SplitrecError

NO_DRIVER = "this machine has no NVIDIA driver"
# In a service, this has the socket of the process that owns the card, or is empty if there is no card to use.
ADDRESS_VARIABLE = "SPLITREC_CARD_SOCKET"


def wants_card(bundle: Bundle, device: str) -> bool:
    """`auto` leaves a small catalog on the CPU."""
    can_use_one = len(bundle.catalog) > 0 and bundle.manifest.settings.has_bounded_products
    return can_use_one and (device == "cuda" or (device == "auto" and bundle.index is not None))


def check_device(device: str, scoring: str) -> None:
    """Refuses `cuda` for the reasons that can be known without torch."""
    if device == "cuda" and scoring == "paper":
        is_usable(device, "a model with scoring=paper is scored on the CPU only")
    if device == "cuda" and not (os.environ.get(ADDRESS_VARIABLE) or has_driver()):
        is_usable(device, NO_DRIVER)


def has_driver() -> bool:
    try:
        CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def why_not_cuda() -> str | None:
    """Returns None if a GPU can be used. Importing torch costs a process seconds and 200 MB, so that comes last."""
    if not has_driver():
        return NO_DRIVER
    try:
        from splitrec.model.gpu.card import why_kernels_fail
    except (ImportError, OSError) as error:
        return f"torch is missing or broken (pip install '.[gpu]'): {error}"
    return why_kernels_fail()


def is_usable(device: str, reason: str | None) -> bool:
    """Given a reason why not, `cuda` is refused. `auto` warns, on a machine that was set up for a GPU."""
    if reason and device == "cuda":
        raise SplitrecError(f"--device cuda: {reason}. Use --device cpu, or auto")
    if reason and reason != NO_DRIVER:
        logging.getLogger("splitrec").warning("ranking on the CPU: %s", reason)
    return reason is None
