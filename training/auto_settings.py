"""Settings derived from the log, so that one default suits sparse and dense logs, and fast and slow ones."""

import numpy as np

from splitrec.model.network.time_encoding import TimeEncoding
from splitrec.model.settings import Settings
from splitrec.model.times import SECOND_US
from splitrec.training.data.histories import Histories

# A batch uses about 1,000 items, so from here a dense update would spend nearly all its time on the others.
_SPARSE_FROM_ITEMS = 40_000
# τ is a half after so long, whatever the pace of the log. With the default ε, nothing rejoins a thread from then on.
_TAU_HALF_LIFE_S = 365 * 86_400
# A card takes a wide batch in the time of a narrow one. But an epoch of few updates learns little.
_CPU_LANES, _MOST_CARD_LANES, _CARD_UPDATES_IN_EPOCH = 64, 1024, 250


def time_encoding_of(histories: Histories) -> TimeEncoding:
    starts, lengths = histories.starts, histories.lengths
    spans_s = (histories.time_us[starts + lengths - 1] - histories.time_us[starts]) / SECOND_US
    gaps_s = np.diff(histories.time_us)[histories.steps[1:] > 0] / SECOND_US
    if not spans_s.any():
        return TimeEncoding(scale_s=86_400.0, cap_s=1.0)
    return TimeEncoding(float(np.median(spans_s[spans_s > 0])), max(1.0, float(np.quantile(gaps_s[gaps_s > 0], 0.995))))


def with_auto_values(settings: Settings, histories: Histories, is_on_card: bool = False) -> Settings:
    """Replace each "auto" setting with a value. More events per item allow sharper scores and less dropout.

    On validation events, the best sharpness was 7 with 8 events per item and 16 with 47. The best dropout was 0.5 with
    up to 19 and 0.2 with 47. A learned sharpness overfits.

    Where most events are repeats, the repeat term predicts an item better than any thread does. The lower margin stops
    each such event from retiring a thread to open its own.
    """
    density = len(histories) / len(histories.item_ids)
    half_lives = time_encoding_of(histories).scale_s / _TAU_HALF_LIFE_S  # in τ's unit of time
    card_lanes = len(histories) // (settings.window_events * _CARD_UPDATES_IN_EPOCH)
    values = {
        "lanes": int(np.clip(card_lanes, _CPU_LANES, _MOST_CARD_LANES)) if is_on_card else _CPU_LANES,
        "kappa1": float(f"{half_lives / 2:.3g}"),
        "kappa3": float(f"{half_lives * np.log(2):.3g}"),
        "retiring_margin": -4.0 if histories.is_repeat.mean() > 0.5 else 3.0,
        "sharpness": round(float(np.clip(2.5 * np.sqrt(density), 6, 16)), 1),
        "dropout": round(float(np.clip(10 / density, 0.2, 0.5)), 2),
        "sparse_updates": len(histories.item_ids) >= _SPARSE_FROM_ITEMS,
    }
    return settings.model_copy(update={name: n for name, n in values.items() if getattr(settings, name) == "auto"})
