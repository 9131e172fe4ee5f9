"""Checkpoints, from which an interrupted run resumes at its last epoch."""

import hashlib
import pickle
from importlib.metadata import version
from pathlib import Path
from typing import Any

import orjson
import torch

from splitrec.model.catalog.catalog import Catalog
from splitrec.model.errors import SplitrecError
from splitrec.model.settings import Settings
from splitrec.training.data.histories import Histories
from splitrec.training.loop import distributed


def run_id(histories: Histories, catalog: Catalog, settings: Settings) -> str:
    """Hash the data and the settings, so that a checkpoint resumes only the run that wrote it."""
    described = [version("splitrec"), distributed.size(), settings.model_dump(), catalog.stored()]
    described += [list(catalog.embeddings), len(histories.shown), histories.contexts and histories.contexts.distinct]
    digest = hashlib.sha256(orjson.dumps(described, default=dict))
    for embedding in catalog.embeddings.values():
        digest.update(embedding.tobytes())
    for column in (histories.users, histories.items, histories.time_us, histories.types, histories.values):
        digest.update(b"" if column is None else column.tobytes())
    return digest.hexdigest()


def generator_states(device: torch.device) -> dict[str, torch.Tensor]:
    """Return the random generators' states, to be saved. On a GPU, dropout and sampling draw from the card's."""
    on_card = {"cuda_noise": torch.cuda.get_rng_state(device)} if device.type == "cuda" else {}
    return {"noise": torch.get_rng_state(), **on_card}


def restore_generators(saved: dict[str, Any], device: torch.device) -> None:
    """Restore the states that a checkpoint has. One without a card's state leaves that generator as it was seeded."""
    torch.set_rng_state(saved["noise"])
    if device.type == "cuda" and "cuda_noise" in saved:
        torch.cuda.set_rng_state(saved["cuda_noise"], device)


class Checkpoint:
    def __init__(self, path: Path, run: str) -> None:
        self.path, self._run = path, run

    def load(self) -> dict[str, Any] | None:
        """Return what this run last saved. Rank 0 reads for every process, since others may be on other machines."""
        saved = distributed.gather(self._read() if distributed.rank() == 0 and self.path.exists() else None)[0]
        return saved if saved and saved["run"] == self._run else None

    def save(self, **parts: Any) -> None:
        if distributed.rank() == 0:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            draft = self.path.with_name(f".{self.path.name}.new")
            with draft.open("wb") as file:
                torch.save({"run": self._run, **parts}, file)
            draft.replace(self.path)

    def _read(self) -> dict[str, Any]:
        try:
            saved = torch.load(self.path, map_location="cpu", weights_only=True)
            if isinstance(saved, dict) and "run" in saved:
                return saved
        except (pickle.UnpicklingError, RuntimeError, EOFError, IndexError, KeyError, ValueError):
            pass
        raise SplitrecError(f"{self.path} is damaged or is not a checkpoint. Delete it, or choose another --out")
