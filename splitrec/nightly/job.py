"""One retraining, from the store to a verdict."""

import asyncio
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from splitrec.model.bundle.bundle import Bundle, open_bundle
from splitrec.model.bundle.registry import Registry
from splitrec.model.catalog.catalog import Catalog
from splitrec.model.errors import SplitrecError
from splitrec.model.event_types import NamedTypes
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.model.settings import Settings
from splitrec.nightly.shop_data import StoredCatalog, export_events, export_impressions, read_attributes, read_catalog
from splitrec.service.runs import RETRAININGS, Retraining
from splitrec.service.settings import StoreSettings
from splitrec.service.shop_settings import read_shop_settings
from splitrec.service.stores import using_store
from splitrec.training.data.dataset import DataFiles, Dataset, read_dataset
from splitrec.training.data.histories import TooFewEventsError
from splitrec.training.data.learned import unseen_events
from splitrec.training.data.splits import Split
from splitrec.training.progress import Progress
from splitrec.training.successor.replaced import REPLACED, replaced_items, without_replaced
from splitrec.training.train import train_on_dataset

_MOST_REJECTIONS = 2  # of warm starts in a row


@dataclass(frozen=True)
class Job:
    models: Registry
    store: StoreSettings
    settings_for: Callable[[Bundle | None, bool, NamedTypes], Settings]  # given the serving model, afresh, and roles
    described: Catalog | None  # by an items file
    afresh: bool
    keep: int
    device: str
    scratch: Path
    progress: Progress

    def run(self, record: Retraining) -> None:
        """Fills in the record as it goes."""
        try:
            record.serving = self._serving_id()
            with self.models.fetched(record.serving) if record.serving else nullcontext() as folder:
                self._retrain(open_bundle(folder) if folder else None, record)
        except TooFewEventsError as error:
            record.verdict, record.message = "too_few_events", str(error)

    def _serving_id(self) -> str | None:
        current = self.models.current_id()
        if not current and self.models.exists() and not self.models.is_unused():
            raise SplitrecError(
                f"{self.models} is neither empty nor a folder of published models. `splitrec publish` makes one"
            )
        return current

    def _retrain(self, serving: Bundle | None, record: Retraining) -> None:
        roles, earlier_runs = asyncio.run(self._read_documents())
        settings, out = self.settings_for(serving, True, roles), self.scratch / "bundle"
        dataset = self._read_data(serving, settings)
        if not serving:
            self._announce(record, "there is no model yet")
            train_on_dataset(dataset, out, settings, device=self.device, progress=self.progress)
            self._publish(open_bundle(out), record)
            return
        # These import torch, which takes seconds.
        from splitrec.training.successor.choice import why_afresh
        from splitrec.training.successor.gate import hold_out

        replaced_us = replaced_items(serving, dataset.items)
        histories = without_replaced(dataset.histories, replaced_us)
        held_out = hold_out(histories, unseen_events(serving, histories))
        dataset = replace(dataset, histories=held_out.learnable)
        reason = "--afresh was given" if self.afresh else why_afresh(serving, dataset, settings)
        self._announce(record, reason or _after_rejections(earlier_runs))
        is_warm = record.start == "warm"
        train_on_dataset(
            dataset,
            out,
            self.settings_for(serving, False, roles) if is_warm else settings,
            start=serving if is_warm else None,
            is_whole=True,
            report={REPLACED: replaced_us} if replaced_us else {},
            device=self.device,
            progress=self.progress,
        )
        successor = open_bundle(out)
        if self._passes(serving, successor, held_out.replay, dataset.items, record):
            self._publish(successor, record)

    async def _read_documents(self) -> tuple[NamedTypes, list[Retraining]]:
        async with using_store(self.store, create=False) as store:
            return (await read_shop_settings(store)).named_types, await RETRAININGS.read(store)

    def _read_data(self, serving: Bundle | None, settings: Settings) -> Dataset:
        events, impressions = self.scratch / "events.jsonl", self.scratch / "impressions.jsonl"
        progress = self.progress

        async def export() -> StoredCatalog:
            async with using_store(self.store, create=False) as store:
                catalog = await read_catalog(store, self.described, serving.catalog if serving else None, progress)
                attributes = await read_attributes(store)
                if not await export_impressions(store, attributes, impressions):
                    impressions.unlink()
                if not await export_events(store, catalog, attributes, events, progress):
                    raise TooFewEventsError("the store has no events on any item. Check --store and --key-prefix")
                return catalog

        progress.stage("Exporting")
        catalog, low_ratings = asyncio.run(export()), serving.runtime.types.low_ratings if serving else None
        files = DataFiles(events, impressions=impressions if impressions.exists() else None)
        dataset = read_dataset(files, settings, progress, low_ratings)
        for path in (events, impressions):  # training is long, and a process that is killed removes nothing
            path.unlink(missing_ok=True)
        items = catalog.items()
        if items and self.described:  # the store keeps no embeddings
            items = replace(items, embeddings=self.described.embeddings)
        return replace(dataset, items=items)

    def _announce(self, record: Retraining, why_afresh: str | None) -> None:
        record.start = "afresh" if why_afresh else "warm"
        record.reason = why_afresh or "nothing has changed that its weights cannot follow"
        how = "Starting afresh" if why_afresh else "Starting from the serving model"
        self.progress.note(f"{how}, as {record.reason}")

    def _passes(
        self,
        serving: Bundle,
        successor: Bundle,
        replay: Split,
        items: Catalog | None,
        record: Retraining,
    ) -> bool:
        from splitrec.training.successor.gate import compare

        self.progress.stage("Replaying the newest events through both models")
        found = compare(serving, successor, replay, items, self.progress)
        record.model, record.users, record.margin = successor.id, found.users, found.margin
        record.ndcg, record.serving_ndcg = found.successor, found.serving
        if not found.is_no_worse:
            record.verdict, record.message = "not_better", f"the new model is worse, so {serving.id} stays"
        return found.is_no_worse

    def _publish(self, bundle: Bundle, record: Retraining) -> None:
        record.model = bundle.id
        if not record.serving:
            Pipeline.of(bundle)  # it runs the model once, as the comparison has a successor
        self.models.publish(bundle, self.keep, replacing=record.serving or "")
        record.verdict = "published"


def _after_rejections(runs: list[Retraining]) -> str | None:
    judged = [run for run in runs if run.verdict in ("published", "not_better")][:_MOST_REJECTIONS]
    if [(run.start, run.verdict) for run in judged] == [("warm", "not_better")] * _MOST_REJECTIONS:
        return f"the last {_MOST_REJECTIONS} warm starts were worse than the serving model"
    return None
