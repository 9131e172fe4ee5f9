"""The process that owns a GPU for all of a service's workers, and how they reach it.

So the card holds one CUDA context and one copy of a model, and no worker imports torch.
"""

import asyncio
import logging
import multiprocessing
import os
import signal
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing.connection import Client, Connection, Listener
from typing import Any

from splitrec.model.bundle.bundle import Bundle
from splitrec.model.gpu import choice
from splitrec.model.gpu.choice import ADDRESS_VARIABLE
from splitrec.model.gpu.link import FAILURES, CardLink, in_this_process
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.model.ranking.ranker import Result, Steps
from splitrec.service.log_config import log

_PATIENCE_S = 30


@contextmanager
def shared_card(device: str) -> Iterator[None]:
    """Starts the process, if the device is a GPU that works, and tells the workers that start meanwhile of it."""
    if ADDRESS_VARIABLE in os.environ or device == "cpu" or not choice.has_driver():
        yield
        return
    with card_process("cuda") as (address, reason):
        os.environ[ADDRESS_VARIABLE] = address if choice.is_usable(device, reason) else ""
        yield


@contextmanager
def card_process(device: str) -> Iterator[tuple[str, str | None]]:
    """Gives its socket, in a folder that only this user can open, and why the device cannot be used, if it cannot."""
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory(prefix="splitrec-card-") as folder:
        address, (own_end, its_end) = os.path.join(folder, "socket"), context.Pipe()
        process = context.Process(target=_serve, args=(address, device, its_end), daemon=True)
        process.start()
        its_end.close()
        try:
            reason = "the GPU's process ended as it started"
            with suppress(EOFError):
                reason = own_end.recv()
            yield address, reason
        finally:
            process.kill()
            process.join()


def open_link(pipeline: Pipeline, bundle: Bundle, device: str) -> CardLink | None:
    """To the shared card or, outside a service, to one in this process. None if the CPU is to rank."""
    address = os.environ.get(ADDRESS_VARIABLE)
    if not choice.wants_card(bundle, device) or address == "":
        return None
    if not (address or choice.is_usable(device, choice.why_not_cuda())):
        return None
    try:
        return CardLink(pipeline, partial(_ask, Client(address)) if address else in_this_process("cuda"), bundle)
    except FAILURES as error:
        log(logging.ERROR, f"the GPU cannot take the model, so the CPU ranks with it: {error}")
        return None


async def on_card(steps: Steps[Result], link: CardLink) -> Result:
    """Runs the steps, and leaves the event loop free while the card works."""
    try:
        job = next(steps)
        while True:
            if link.is_up:
                with suppress(*FAILURES):
                    await asyncio.wrap_future(started := link.start(job))
                job = steps.send(link.answer(job, started))
            else:
                job = steps.send(link.run(job))
    except StopIteration as end:
        return end.value


def _ask(connection: Connection, message: object) -> Any:
    connection.send(message)
    if not connection.poll(_PATIENCE_S):
        connection.close()
        raise TimeoutError(f"it has not answered in {_PATIENCE_S} s")
    if isinstance(answer := connection.recv(), Exception):
        raise answer
    return answer


def _serve(address: str, device: str, parent: Connection) -> None:
    """It outlasts a signal to the whole group, as the workers still finish their requests, and ends with its parent."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    if reason := choice.why_not_cuda() if device == "cuda" else None:
        parent.send(reason)
        return
    from splitrec.model.gpu.card import Card, Seat

    card, listener, turn = Card(device), Listener(address, backlog=64), threading.Lock()

    def answer_worker(connection: Connection) -> None:
        seat = Seat(card)
        with connection, suppress(EOFError, OSError):
            while True:
                message = connection.recv()
                try:
                    with turn:
                        answer: object = seat.answer(message)
                except Exception as error:
                    answer = RuntimeError(str(error))
                connection.send(answer)

    def accept_workers() -> None:
        while True:
            threading.Thread(target=answer_worker, args=(listener.accept(),), daemon=True).start()

    threading.Thread(target=accept_workers, daemon=True).start()
    parent.send(None)
    parent.poll(None)
