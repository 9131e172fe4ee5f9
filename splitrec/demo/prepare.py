"""Preparing the demo: generate the shop, train on it and load its histories into the store."""

import asyncio
import time
from pathlib import Path

from splitrec.bulk.users import import_log
from splitrec.demo.shop import write_shop
from splitrec.model.bundle.bundle import open_bundle
from splitrec.model.settings import Settings
from splitrec.service.engine import Engine
from splitrec.service.settings import ServiceSettings
from splitrec.service.stores import open_store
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

# A named row for each interest, and what is bought with a tent
curl '{url}/rows/shopper-1?k=5'
curl '{url}/recommend/shopper-1?k=5&strategy=together&item=tent&variety=0.5&fields=price'

# Be a new shopper: two clicks, then a list for both interests
curl '{url}/events' -H 'Content-Type: application/json' -d '{events}'
curl '{url}/recommend/me?k=5&diversity=0.5'

The API reference is at {url}/docs. Ctrl-C stops the demo."""
_EPOCHS = 5
_CLICKS = '[{"user": "me", "item": "tent"}, {"user": "me", "item": "dog-bed"}]'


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
    return _SUGGESTIONS.format(url=settings.url, events=_CLICKS)


async def _load(log: Log, settings: ServiceSettings) -> None:
    engine = Engine(settings.models.open_newest(open_bundle), open_store(settings), settings)
    try:
        await import_log(engine, log)
    finally:
        await engine.store.close()
