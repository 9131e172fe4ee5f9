"""What an edit does to a scenario's experiment: it goes on, or it ends and another starts."""

import secrets
from dataclasses import asdict
from typing import Any

from splitrec.model.times import parse_time
from splitrec.service.errors import ConflictError
from splitrec.service.experiments.scenario import Experiment, Scenario, Stored, names_and_shares
from splitrec.service.experiments.schemas import MAX_FINISHED, Past, ScenarioBody
from splitrec.service.experiments.split import Split


def edited(old: Scenario | None, body: ScenarioBody, given: Stored, now_us: int, kept: str | None = None) -> Stored:
    """The scenario as it is to be stored. `given` is the body's JSON, and `kept` the winner of what it ends."""
    experiment, shares = Experiment.of(body, now_us), [share for _, share in names_and_shares(body)]
    if not old:
        split, ended = Split.of(0, shares), []
    elif (is_alike := _has_same_variants(old, body)) and shares == [share for _, share in old.experiment.variants]:
        experiment, split, ended = old.experiment._replace(variants=experiment.variants), old.split, old.ended
    else:
        has_split_users = len(old.variants) > 1
        split = old.split.with_shares(shares) if is_alike else Split.of(old.split.draw + has_split_users, shares)
        last = old.experiment._replace(ended_us=now_us, kept=kept, given=old.given)
        ended = [last, *(past for past in old.ended if len(past.variants) > 1)]
    if body.past:
        split, ended = _with_past(body.past, ended)
    if len(ended) > MAX_FINISHED:
        raise ConflictError(
            f"this scenario has had {MAX_FINISHED} experiments. Export it, and delete it or use another"
        )
    return {
        "version": secrets.token_hex(8),
        "given": given,
        "experiment": list(experiment[:3]),
        "ended": list(map(list, ended)),
        "split": list(split),
        "series": old.series if old else experiment.id,
        "created_us": old.created_us if old else now_us,
    }


def keeping(old: Scenario, name: str) -> Stored:
    """The scenario's JSON with one variant's settings as its own, and no variants."""
    winner = next(variant for variant in old.given["variants"] if variant["name"] == name)
    shared, settings = old.given["settings"], old.given["settings"] | winner["settings"]
    both = {key: (shared[key], value) for key, value in winner["settings"].items() if shared.get(key) and value}
    # These add up, as `ListQuery.over` has it.
    settings |= {key: shared[key] for key in ("filter", "exclude", "boosts", "context") if shared.get(key)}
    filters: list[Any] = list(both.get("filter", filter(None, [settings.get("filter")])))
    if shared.get("category") and "category" in winner["settings"]:
        filters.append({"category": {"$in": shared["category"]}})
    if filters:
        settings["filter"] = filters[0] if len(filters) == 1 else {"$and": filters}
    settings |= {key: both[key][0] + both[key][1] for key in both.keys() & {"exclude", "boosts"}}
    settings |= {key: both[key][0] | both[key][1] for key in both.keys() & {"context"}}
    return {"settings": settings, "variants": []}


def _has_same_variants(old: Scenario, body: ScenarioBody) -> bool:
    """Whether each variant does what the one in its place did. Names, spellings and shared settings do not count."""
    before = body.model_copy(update={"variants": old.body.variants})
    if len(before.variants) <= 1 and len(body.variants) <= 1:
        return True
    old_settings, new_settings = (
        [dict(settings) for _, settings in one.settings_by_variant()] for one in (before, body)
    )
    return old_settings == new_settings


def _with_past(past: Past, ended: list[Experiment]) -> tuple[Split, list[Experiment]]:
    """Adds those that it lacks."""
    known = {experiment.started_us for experiment in ended}
    imported = [
        Experiment(
            id="",
            started_us=parse_time(results.started_at),
            variants=[(variant.name, variant.share) for variant in results.variants],
            ended_us=parse_time(results.ended_at),
            imported=asdict(results),
        )
        for results in past.finished
    ]
    ended = ended + [experiment for experiment in imported if experiment.started_us not in known]
    return Split(past.draw, past.ends, past.holders), sorted(ended, key=lambda experiment: -experiment.ended_us)
