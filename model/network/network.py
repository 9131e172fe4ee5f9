"""The whole network: item embeddings, the tracker, the allocator and a scoring head."""

from torch import Tensor, nn

from splitrec.model.inference.event_inputs import NO_TYPES, KnownTypes
from splitrec.model.network.allocator import Allocator
from splitrec.model.network.events import EventEmbedding
from splitrec.model.network.heads import PaperHead, SoftmaxHead
from splitrec.model.network.items import Items
from splitrec.model.network.repeats import Repeats
from splitrec.model.network.time_encoding import TimeEncoding
from splitrec.model.network.tracker import State, Tracker
from splitrec.model.settings import Settings


class Network(nn.Module):
    def __init__(
        self,
        settings: Settings,
        time_encoding: TimeEncoding,
        users: int,
        items: int,
        features: int,
        types: KnownTypes = NO_TYPES,
    ) -> None:
        super().__init__()
        self.settings, self.types = settings, types
        self.items = Items(settings, items, features)
        self.tracker = Tracker(settings, time_encoding, users)
        self.allocator = Allocator(settings, time_encoding)
        self.head = (
            SoftmaxHead(settings, time_encoding, len(types))
            if settings.scoring == "softmax"
            else PaperHead(self.allocator)
        )
        self.repeats = Repeats(time_encoding, len(types)) if settings.repeats else None
        self.events = EventEmbedding(settings.width, len(types)) if types else None

    def take(self, state: State, item: Tensor, index: Tensor, time_us: Tensor, action: Tensor) -> tuple[State, Tensor]:
        """Apply one of the allocator's actions. Return the new state and the item's slot."""
        slot = self.allocator.slot(state, action)
        return self.tracker(state, item, index, time_us, slot, action == self.settings.max_threads), slot

    def query(self, state: State, last_items: Tensor, time_us: Tensor, goals: Tensor) -> tuple[Tensor, Tensor]:
        return self.head.query(state, self.tracker.thread_vectors(state), last_items, time_us, goals)
