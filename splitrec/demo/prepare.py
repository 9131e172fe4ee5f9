"""Preparing the demo: generate the shop, train on it and load its histories and some scenarios into the store."""

import asyncio
import time
from contextlib import suppress
from pathlib import Path

from splitrec.bulk.users import import_log
from splitrec.demo.shop import write_shop
from splitrec.model.bundle.bundle import open_bundle
from splitrec.model.settings import Settings
from splitrec.service.engine import Engine
from splitrec.service.errors import ConflictError
from splitrec.service.experiments.schemas import ScenarioBody
from splitrec.service.settings import ServiceSettings
from splitrec.service.stores import using_store
from splitrec.training.data.dataset import DataFiles, read_dataset
from splitrec.training.data.readers.events import Log
from splitrec.training.progress import Progress
from splitrec.training.train import train_on_dataset

_SUGGESTIONS = """
The demo shop is at {url}. Its products and shoppers are synthetic.

See their interests in a browser: {url}/ui

Or, in another terminal:

# A shopper's history, split into interests
curl '{url}/threads/shopper-1'

# What to show them next, and which interest each item serves
curl '{url}/recommend/shopper-1?k=5'

# A named row for each interest
curl '{url}/rows/shopper-1?k=5'

# A product's page, by two stored scenarios: alternatives at about its price, and what goes with it
curl '{url}/page' -d '{page}'

# Be a new shopper: two clicks, then a list for both interests
curl '{url}/events' -H 'Content-Type: application/json' -d '{events}'
curl '{url}/recommend/me?k=5&diversity=0.5'

# A search, in which the bags of your own interests come first
curl '{url}/recommend/me?k=5&query=bag'

The API reference is at {url}/docs. With --experiment, simulated shoppers fill the console's charts.
Ctrl-C stops the demo."""
_EPOCHS = 5
_CLICKS = '[{"user": "me", "item": "tent"}, {"user": "me", "item": "dog-bed"}]'
_PAGE = '{"user": "shopper-1", "item": "tent", "lists": [{"scenario": "alternatives"}, {"scenario": "complements"}]}'
_SHOWN = {"k": 4, "fields": ["brand", "price"]}
_SCENARIOS = {
    "alternatives": _SHOWN | {"strategy": "similar", "filter": {"price": {"$lte": {"$item": "price", "$times": 1.6}}}},
    "complements": _SHOWN | {"strategy": "together", "variety": 0.5},
    "home": _SHOWN | {"k": 8, "diversity": 0.5, "variety": 0.5, "caps": {"brand": 2}},
}


def prepare(folder: Path, settings: ServiceSettings, progress: Progress) -> str:
    """Write the bundle and fill the store. Return the text that suggests what to try."""
    shop = write_shop(folder, end_s=int(time.time()))
    model_settings = Settings(epochs=_EPOCHS)
    dataset = read_dataset(DataFiles(shop.events, shop.items), model_settings)
    log = dataset.log
    sizes = f"{len(log.items.values)} items, {len(log.users.values)} shoppers, {len(log):,} events"
    progress.note(f"Training on a synthetic shop: {sizes}")
    train_on_dataset(dataset, Path(str(settings.models)), model_settings, progress=progress)
    progress.stage("Loading the shoppers' histories")
    asyncio.run(_load(log, settings))
    return _SUGGESTIONS.format(url=settings.url, events=_CLICKS, page=_PAGE)


async def _load(log: Log, settings: ServiceSettings) -> None:
    async with using_store(settings) as store:
        engine = Engine(settings.models.open_newest(open_bundle), store, settings)
        await import_log(engine, log)
        for name, chosen in _SCENARIOS.items():
            given = {"settings": chosen, "variants": []}
            with suppress(ConflictError):  # a store that lasts keeps what its user has made of them
                await engine.tracker.scenarios.put(name, ScenarioBody.model_validate(given), given, expected="")
