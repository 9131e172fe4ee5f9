"""A user's recommendations."""

import numpy as np

from model.times import format_time
from service.backend import Backend
from service.replay import current_profile
from service.replies import Recommendation, RecommendReply


async def recommend(backend: Backend, user: str, k: int, at_us: int, include_seen: bool) -> RecommendReply:
    recommender, catalog = backend.bundle.recommender, backend.bundle.catalog
    profile = await current_profile(backend, user)
    history = profile.history
    if profile.state and len(history):
        (ranking,) = recommender.rank(profile.state, [history], np.array([at_us]), k, include_seen)
    else:
        ranking = recommender.popular(k)
    items = [
        Recommendation(
            item=catalog.ids[item],
            score=round(score, 5),
            thread=profile.thread_id(thread) if thread >= 0 else None,
            because=catalog.ids[because] if because >= 0 else None,
            title=catalog.titles[item],
        )
        for item, score, thread, because in zip(*(column.tolist() for column in ranking), strict=True)
    ]
    source = "threads" if len(history) else "popular"
    return RecommendReply(user=user, model=backend.bundle.id, source=source, at=format_time(at_us), items=items)
