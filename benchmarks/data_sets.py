"""The logs that accuracy is measured on. README.md says where each comes from."""

from dataclasses import dataclass
from pathlib import Path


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
        return next((data / self.name).glob("events.csv*"))

    def items(self, data: Path) -> Path | None:
        return next((data / self.name).glob("items.csv*"), None)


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
