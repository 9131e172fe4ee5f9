"""The logs that accuracy is measured on. README.md says where each comes from."""

from dataclasses import dataclass
from pathlib import Path

from splitrec.training.data.dataset import DataFiles, Dataset, read_dataset


def events_in(folder: Path) -> Path:
    return next(folder.glob("events.csv*"))


def items_in(folder: Path) -> Path | None:
    return next(folder.glob("items.csv*"), None)


def shuffled_files(folder: Path) -> DataFiles:
    """Events that share a time are shuffled, because some logs sort them by item, which a model could learn."""
    return DataFiles(events_in(folder), items_in(folder), ties="shuffle")


@dataclass(frozen=True)
class DataSet:
    name: str
    # The set whose tuned settings the peers use. A small set is tuned itself, and is run with three seeds.
    settings_from: str
    keep_seen: bool = False

    @property
    def is_small(self) -> bool:
        return self.settings_from == self.name

    @property
    def seeds(self) -> range:
        return range(3 if self.is_small else 1)

    def events(self, data: Path) -> Path:
        return events_in(data / self.name)

    def items(self, data: Path) -> Path | None:
        return items_in(data / self.name)

    def read(self, data: Path) -> Dataset:
        return read_dataset(shuffled_files(data / self.name))


GARDEN = DataSet("amazon-garden", "amazon-garden")
VIDEO = DataSet("amazon-video", "amazon-video")
MUSIC = DataSet("amazon-music", "amazon-music")
GAMES = DataSet("amazon-games", VIDEO.name)
FOURSQUARE = DataSet("foursquare-nyc", VIDEO.name, keep_seen=True)
RETAIL = DataSet("online-retail", VIDEO.name, keep_seen=True)
BEAUTY = DataSet("amazon-beauty", VIDEO.name)  # these two are compared with published figures, and so not in `ALL`
SPORTS = DataSet("amazon-sports", VIDEO.name)
PLANTED = DataSet("planted-threads", VIDEO.name)
SHARED = DataSet("shared-accounts", VIDEO.name)
GLOBO = DataSet("globo-news", VIDEO.name)  # these six are only replayed
DESKDROP = DataSet("deskdrop", VIDEO.name)
YOOCHOOSE = DataSet("yoochoose-clicks", VIDEO.name)
REES46 = DataSet("rees46-electronics", VIDEO.name)
TRIVAGO = DataSet("trivago", VIDEO.name)
TAOBAO = DataSet("taobao", VIDEO.name)

LIVE = (GLOBO, DESKDROP, YOOCHOOSE, RETAIL, REES46, TRIVAGO)
PUBLISHED = (BEAUTY, SPORTS)
GOALS = {DESKDROP: ("LIKE", "BOOKMARK"), TAOBAO: ("buy",)}
TITLED = (MUSIC, RETAIL)
JUDGED = (RETAIL, MUSIC, BEAUTY, VIDEO)  # the last has no titles
SMALL = (GARDEN, VIDEO, MUSIC)
REAL = (*SMALL, GAMES, FOURSQUARE, RETAIL)
ALL = (*SMALL, PLANTED, SHARED, GAMES, FOURSQUARE, RETAIL)
SPREAD = (VIDEO, MUSIC)  # where the cost of `diversity` is measured

TUNING_BUDGET_S = 180
