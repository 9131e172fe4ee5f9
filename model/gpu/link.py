"""A pipeline's way to a card, in this process or in another. Only the first kind imports torch."""

import logging
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from splitrec.model.bundle.bundle import Bundle
from splitrec.model.gpu.messages import Model, Opening, Sender
from splitrec.model.ranking.job import Job
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.model.ranking.top_k import TopK

Exchange = Callable[[Any], Any]  # gives a card a message, and waits for its answer

USERS_AT_ONCE = 1024
# torch's errors of a device, and of its memory, are all of the first kind. The others are those of a lost process.
FAILURES = (RuntimeError, OSError, EOFError)


class CardLink:
    """It leaves the ranking to the CPU after one failure, because most CUDA errors last as long as their process."""

    def __init__(self, pipeline: Pipeline, exchange: Exchange, bundle: Bundle | None = None) -> None:
        """Without the bundle, the card has no network, and the pipeline's own graph makes the queries."""
        self._ranker = pipeline.ranker
        self._runtime = pipeline.runtime
        self._exchange = exchange
        self._has_network = bundle is not None
        self._sender = Sender()
        self._thread = ThreadPoolExecutor(1)  # so that messages keep their order
        opening = Opening(bundle.id if bundle else "", pipeline.ranker.scorer, None)
        if not exchange(opening):
            exchange(opening._replace(model=self._model(bundle)))
        self.is_up = True
        self._on_cpu = pipeline.ranker.candidates_at_once
        pipeline.ranker.candidates_at_once = USERS_AT_ONCE * self._runtime.policy.tiers[0][1]

    def start(self, job: Job) -> Future[TopK]:
        """Takes a copy of all that the job needs, and sends it from another thread. Give `answer` the result."""
        job = job if self._has_network else job._replace(batch=self._runtime.finished(job.batch))
        return self._thread.submit(self._exchange, self._sender.message(self._ranker.knowledge.facts(), job))

    def answer(self, job: Job, started: Future[TopK]) -> TopK:
        try:
            return started.result()
        except FAILURES as error:
            if self.is_up:
                logging.getLogger("splitrec").error("the GPU has failed, so ranking goes on with the CPU: %s", error)
            self.is_up, self._ranker.candidates_at_once = False, self._on_cpu
            return self._ranker.run_on_cpu(job)

    def run(self, job: Job) -> TopK:
        """For `Ranker.run`, where waiting does no harm."""
        return self.answer(job, self.start(job)) if self.is_up else self._ranker.run_on_cpu(job)

    def _model(self, bundle: Bundle | None) -> Model:
        runtime, facts = self._runtime, self._ranker.knowledge.facts()
        weights = bundle.weights if bundle else {}
        head = {name.removeprefix("head."): weight for name, weight in weights.items() if name.startswith("head.")}
        tables = facts.vectors.bundled, facts.neighbors, facts.neighbor_weights
        return Model(runtime.settings, len(runtime.types), head, bundle.step_graph if bundle else None, *tables)


def in_this_process(device: str) -> Exchange:
    from splitrec.model.gpu.card import Card, Seat

    return Seat(Card(device)).answer
