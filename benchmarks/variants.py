"""The changes to the default model that the ablations try, one at a time."""

from typing import Any

ONE_THREAD = {"max_threads": 1, "fixed_threads": True}

# Why might the `paper` preset fall short of the paper's table?
PAPER_VARIANTS: dict[str, dict[str, Any]] = {
    "as it is": {},
    "150 epochs": {"epochs": 150},
    "the default's loss and score": {"scoring": "softmax", "unit_vectors": True, "negatives": 512},
}

ABLATIONS: dict[str, dict[str, Any]] = {
    "default": {},
    "without r1 (fit)": {"fit_reward": 0},
    "without r2 (coherence)": {"coherence_reward": 0},
    "without r3 (orthogonality)": {"orthogonality_reward": 0},
    "without r4 (curriculum)": {"curriculum": "none"},
    "constant λ": {"curriculum": "constant"},
    "without τ": {"tau": "none"},
    "four fixed threads, ordinary softmax": {"fixed_threads": True, "max_threads": 4},
    "one thread": ONE_THREAD,
    "without REINFORCE": {"alpha": 0},
    "user vector from the id": {"user_vector": "id"},
    "the paper's loss and score": {"scoring": "paper", "negatives": 64, "repeats": False},
    "without the responsibility loss": {"responsibility": 0},
    "without the repeat term": {"repeats": False},
    "λ falls with the step": {"curriculum": "step"},
    "without unit vectors": {"unit_vectors": False},
    "without the cosine prior": {"cosine_prior": False},
}

ENCODERS: dict[str, dict[str, Any]] = {
    "default" if (encoder, tau) == ("gru", "exponential") else f"{encoder}, {tau}": {"encoder": encoder, "tau": tau}
    for encoder in ("gru", "lstm", "transformer")
    for tau in ("exponential", "linear")
}
