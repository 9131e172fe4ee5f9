"""What `diversity` costs in accuracy, and what it buys, measured through the service's own ranking."""

import asyncio
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.results import Result
from model.runtime.bundle import open_bundle
from service.asks import Ask
from service.backend import Backend
from service.events import Incoming
from service.replies import RecommendReply
from service.settings import ServiceSettings
from service.stores import open_store
from training import metrics
from training.export import write_bundle
from training.splits import Case
from training.trained import Trained

LEVELS = (0, 0.25, 0.5, 0.75, 1)


def by_diversity(trained: Trained, cases: Sequence[Case]) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        settings = ServiceSettings(model=Path(folder, "bundle"), store=f"sqlite:///{folder}/unused.db", device="cpu")
        write_bundle(trained, settings.model)
        return asyncio.run(_measure(Backend(open_bundle(settings.model), open_store(settings), settings), cases))


async def _measure(backend: Backend, cases: Sequence[Case]) -> Result:
    catalog, figures = backend.bundle.catalog, {}
    profiles = [(await backend.visit(_events(case, catalog.ids))).profile for case in cases]
    active = list(map(backend.profiler.active_threads, profiles))
    for level in LEVELS:
        lists, served = [], []
        for case, profile, threads in zip(cases, profiles, active, strict=True):
            reply = await backend.recommendations.recommend(Ask(None, case.at_us, diversity=level), profile)
            assert isinstance(reply, RecommendReply)
            lists.append(np.array([catalog.index[entry.item] for entry in reply.items]))
            if len(threads) > 1:
                served.append(len(threads & {entry.thread for entry in reply.items}) / len(threads))
        ndcg = metrics.per_case(metrics.target_ranks(lists, [case.target for case in cases]))[metrics.HEADLINE]
        figures[str(level)] = {metrics.HEADLINE: float(ndcg.mean()), "threads_served": float(np.mean(served))}
    await backend.store.close()
    return {"levels": figures}


def _events(case: Case, ids: Sequence[str]) -> list[Incoming]:
    steps = zip(case.history.items.tolist(), case.history.time_us.tolist(), strict=True)
    return [Incoming("", str(at), ids[item], None, time_us) for at, (item, time_us) in enumerate(steps)]
