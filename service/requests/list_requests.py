"""The pydantic models of requests for lists and threads, with their limits."""

from functools import cached_property
from typing import Annotated, Any, Self, cast

from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    field_validator,
    model_validator,
)

from splitrec.model.attributes.filters import all_of, among
from splitrec.model.attributes.values import CATEGORY, MAX_ATTRIBUTES
from splitrec.model.attributes.weighing import Weighing
from splitrec.model.context_values import NO_CONTEXT, with_defaults
from splitrec.model.ranking.request import (
    ITEM_STRATEGIES,
    MAX_CATEGORIES,
    MAX_EXCLUDED,
    MAX_ITEMS,
    MAX_TYPES,
    Facet,
    Filters,
    RecommendRequest,
    Strategy,
)
from splitrec.model.retrieval.search import MAX_RANK
from splitrec.model.text.queries import MAX_QUERY_LENGTH
from splitrec.service.events import IncomingEvent
from splitrec.service.requests.common import Id, StrictBody, Time, list_field
from splitrec.service.requests.merchandising import (
    Boosts,
    Candidate,
    Candidates,
    Caps,
    ContextJson,
    FieldName,
    FilterJson,
    Pins,
)
from splitrec.service.requests.schemas import VisitorEvent

MAX_VISITOR_EVENTS = 1000
MAX_ROW_LENGTH = 100
MAX_FACET_VALUES, MAX_FACET_ITEMS = 20, 10
MAX_LISTS = 10  # on a page
SCENARIO_NAME = r"^[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}$"
_MERGES_KEPT = 16

SearchText = Annotated[str, Field(max_length=MAX_QUERY_LENGTH)]
ItemIds = Annotated[list[Id], BeforeValidator(lambda given: [given] if isinstance(given, str | int) else given)]


class ListQuery(BaseModel):
    scenario: Annotated[str, Field(pattern=SCENARIO_NAME)] | None = Field(
        None, description="Stored settings, which fill in what the request leaves out"
    )
    variant: Id | None = Field(None, description="For an admin: this variant of the scenario, which no result counts")
    exclude: list[Id] = list_field(MAX_EXCLUDED, "Items to leave out")
    category: list[Id] = list_field(
        MAX_CATEGORIES, "Only items with one of these categories, as the catalog spells them"
    )
    variety: float = Field(0, ge=0, le=1, description="How far to avoid items like those already listed. Try 0.25")
    filter: FilterJson | None = Field(None, description="Only items that match this filter")
    boosts: Boosts = Field(default_factory=list, description="Each multiplies the odds of the items that match")
    caps: Caps = Field(default_factory=dict, description="At most so many items with one value. `group` has 1")
    fields: list[FieldName] = list_field(
        MAX_ATTRIBUTES, "Attributes or other fields to return with each item. `*` gives all"
    )

    @model_validator(mode="after")
    def _check_when_whole(self) -> Self:
        if not self.scenario:
            if self.variant:
                raise ValueError("`variant` needs a `scenario`")
            self.check()
        return self

    def check(self) -> None:
        """Raises ValueError if the parameters do not go together. Each class adds its own checks."""

    def over(self, settings: "ListQuery") -> Self:
        """These parameters, and the stored ones that they leave out. The filters and the contexts of both add up."""
        if (kept := self._merged.get(id(settings))) is None:
            if len(self._merged) >= _MERGES_KEPT:
                self._merged.clear()
            kept = self._merged[id(settings)] = settings, self._over(settings)  # held, so that its id is not reused
        return cast(Self, kept[1])

    def _over(self, settings: "ListQuery") -> Self:
        taken = {name: getattr(settings, name) for name in settings.model_fields_set & type(self).model_fields.keys()}
        fields = taken | {name: getattr(self, name) for name in self.model_fields_set}
        filters = [own for own in (settings.filter, self.filter) if own]
        if settings.category and "category" in self.model_fields_set:
            filters.append(among(CATEGORY, settings.category))
        fields |= {"filter": all_of(*filters) if filters else None, "exclude": settings.exclude + self.exclude}
        if "context" in taken:
            fields["context"] = with_defaults(fields["context"] or {}, taken["context"] or {})
        return cast(Self, self.model_construct(**fields))

    @cached_property
    def _merged(self) -> dict[int, tuple["ListQuery", "ListQuery"]]:
        return {}

    def arguments(self) -> dict[str, Any]:
        """Those of a `RecommendRequest`. Each class adds its own."""
        return {
            "filters": Filters(self.exclude, self.category, None, self.filter),
            "variety": self.variety,
            "boosts": [boost.parsed() for boost in self.boosts],
            "caps": self.caps,
            "fields": self.fields,
        }

    def request(self, user: str | None, now_us: int) -> RecommendRequest:
        return RecommendRequest(user, self._request.at_us or now_us, *self._request[2:])

    @cached_property
    def _request(self) -> RecommendRequest:
        return RecommendRequest(None, **{"at_us": 0, **self.arguments()})


class PageQuery(ListQuery):
    k: int = Field(10, ge=1, le=MAX_RANK, description="How many items")
    offset: int = Field(0, ge=0, lt=MAX_RANK, description=f"How many to skip. With k, at most {MAX_RANK}")
    pins: Pins = Field(default_factory=list, description="Items to put at fixed positions")

    def check(self) -> None:
        super().check()
        if self.k + self.offset > MAX_RANK:
            raise ValueError(f"k and offset may add up to at most {MAX_RANK}")

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | {"k": self.k, "offset": self.offset, "pins": [pin.parsed() for pin in self.pins]}


class _Personal(ListQuery):
    at: Time | None = Field(None, description="The time to recommend for; now by default. It rewinds nothing")
    include_seen: bool = Field(False, description="Whether items in the history may be recommended")
    strategy: Strategy = Field(
        "personal",
        description="`trending` gives what many users have just had, `bestsellers` what most have had with a goal, "
        "`newest` what was added last, `recent` the user's own items, "
        "`similar` alternatives to `item`, and `together` what is had with `item`",
    )
    item: ItemIds = list_field(MAX_ITEMS, "The product on the page, or the cart's lines. They are never listed")
    goal: Id | None = Field(None, description="Rank by the chance of an event of this type. Use it with `hide_type`")
    hide_type: list[Id] = list_field(MAX_TYPES, "Only items that the user has had with these types count as seen")
    only_type: list[Id] = list_field(MAX_TYPES, "Rank only items that the user has had with these types")
    explore: float = Field(0, ge=0, le=1, description="The share of places for little-known items, drawn hourly")
    rotate: float = Field(0, ge=0, le=1, description="How far to lower items that the user was shown and passed over")
    weigh_by: FieldName | None = Field(None, description="Rank by the chance times this number, such as a price")
    weigh_power: float = Field(1, ge=0, le=1, description="The power that it is raised to")
    context: ContextJson | None = Field(None, description="Such as the country. It wins over the user's attributes")
    query: SearchText | None = Field(None, description="Only items that match this text, the best matches first")

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | {
            **({"at_us": self.at} if self.at else {}),
            "include_seen": self.include_seen,
            "strategy": self.strategy,
            "goal": self.goal,
            "hide_types": self.hide_type,
            "only_types": self.only_type,
            "explore": self.explore,
            "rotate": self.rotate,
            "items": self.item,
            "weighing": Weighing(self.weigh_by, self.weigh_power) if self.weigh_by and self.weigh_power else None,
            "context": self.context or NO_CONTEXT,
            "query": (self.query or "").lstrip(),
        }


class RecommendQuery(_Personal, PageQuery):
    thread: Id | None = Field(None, description="Only for this active thread")
    diversity: float = Field(0, ge=0, le=1, description="The share of places that go to the threads in turn")

    def check(self) -> None:
        super().check()
        if self.thread and self.strategy != "personal":
            raise ValueError(f"strategy={self.strategy} has no threads, so it takes no `thread`")
        _check_item(self)

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | {"thread": self.thread, "diversity": self.diversity}


class RowsQuery(_Personal):
    k: int = Field(10, ge=1, le=MAX_ROW_LENGTH, description="How many items in each row")

    def check(self) -> None:
        if self.k > MAX_ROW_LENGTH:
            raise ValueError(f"a row has at most {MAX_ROW_LENGTH} items, and the scenario's k is {self.k}")
        if self.strategy in ITEM_STRATEGIES:
            raise ValueError(f"strategy={self.strategy} gives one list and no rows. Ask /recommend for it")

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | {"k": self.k, "in_rows": True}


class FacetsQuery(_Personal):
    field: FieldName = Field(CATEGORY, description="Such as `brand` or `category`")
    k: int = Field(5, ge=1, le=MAX_FACET_VALUES, description="How many values")
    per_value: int = Field(3, ge=1, le=MAX_FACET_ITEMS, description="How many items of each")

    def check(self) -> None:
        if self.k > MAX_FACET_VALUES:
            raise ValueError(f"there are at most {MAX_FACET_VALUES} values, and the scenario's k is {self.k}")
        if self.strategy in ("newest", "recent"):
            raise ValueError(f"strategy={self.strategy} gives no chances to rank values by")
        _check_item(self)

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | {"k": self.per_value, "facet": Facet(self.field, self.k)}


def _check_item(query: _Personal) -> None:
    if query.strategy in ITEM_STRATEGIES and not query.item:
        raise ValueError(f"strategy={query.strategy} needs `item`: the product on the page, or the cart's lines")


class ThreadsQuery(BaseModel):
    explain: bool = Field(False, description="Whether to give the figures behind each allocation")


class UserOrVisitor(StrictBody):
    user: Id | None = Field(None, description="Whose stored history to use. Give this or `events`")
    events: Annotated[list[VisitorEvent], Field(max_length=MAX_VISITOR_EVENTS, fail_fast=True)] | None = Field(
        None, description="An anonymous visitor's history. Nothing is stored"
    )

    @model_validator(mode="after")
    def _check_one(self) -> Self:
        if (self.user is None) == (self.events is None):
            raise ValueError("give either user or events")
        return self

    def visit(self) -> list[IncomingEvent]:
        """The visitor's events. Their ids come from their positions, so a thread keeps its id as the history grows."""
        return [event.incoming("", "visitor", position) for position, event in enumerate(self.events or [])]


class _Candidates(StrictBody, ListQuery):
    candidates: Candidates | None = Field(None, description="Rank only these. Unknown ones are left out")
    candidate_weight: float = Field(0, ge=0, le=1, description="How much the candidates' own scores count")

    def arguments(self) -> dict[str, Any]:
        found = super().arguments()
        if self.candidates is None:
            return found
        ids = [each.item if isinstance(each, Candidate) else each for each in self.candidates]
        scored = [each for each in reversed(self.candidates) if isinstance(each, Candidate) and each.score is not None]
        return found | {
            "filters": found["filters"]._replace(candidates=ids),
            "candidate_scores": {each.item: each.score for each in scored},
            "candidate_weight": self.candidate_weight,
        }


class ListBody(_Candidates, RecommendQuery):
    keep_candidates: bool = Field(False, description="Every candidate comes back. `k` is then all of them by default")

    def check(self) -> None:
        super().check()
        if self.keep_candidates and self.candidates is None:
            raise ValueError("keep_candidates needs `candidates`")

    def arguments(self) -> dict[str, Any]:
        found = super().arguments() | {"keep_candidates": self.keep_candidates}
        if self.keep_candidates and "k" not in self.model_fields_set:
            found["k"] = len(self.candidates or ()) + len(self.pins)
        return found


class RecommendBody(UserOrVisitor, ListBody):
    pass


class PageBody(UserOrVisitor):
    item: ItemIds = list_field(MAX_ITEMS, "The product on the page, or the cart's lines, for each list that has none")
    context: ContextJson | None = Field(None, description="For each list. A list's own wins, key by key")
    query: SearchText | None = Field(None, description="For each list that has none. Null in a list turns it off")
    lists: list[ListBody] = Field(min_length=1, max_length=MAX_LISTS, description="The earlier ones choose first")

    @model_validator(mode="before")
    @classmethod
    def _share_item_and_query(cls, body: Any) -> Any:
        """It is done first, as a list may need its `item` to be valid."""
        if not (isinstance(body, dict) and isinstance(lists := body.get("lists"), list)):
            return body
        shared = {name: body[name] for name in ("item", "query") if body.get(name)}
        lists = [shared | entry if isinstance(entry, dict) else entry for entry in lists[: MAX_LISTS + 1]]
        return body | {"lists": lists}

    @model_validator(mode="after")
    def _share_context(self) -> Self:
        for entry in self.lists if self.context else ():
            entry.context = dict(with_defaults(entry.context or {}, self.context or {}))
        return self


class ScenarioSettings(StrictBody, _Personal, PageQuery):
    """Any parameters of a list but `scenario`, `at`, `thread` and `candidates`."""

    diversity: float = Field(0, ge=0, le=1)
    keep_candidates: bool = False
    candidate_weight: float = Field(0, ge=0, le=1)

    @field_validator("scenario", "variant", "at")
    @classmethod
    def _refuse(cls, _: object) -> None:
        raise ValueError("belongs in a request, and not in a scenario")


class WhyNotBody(StrictBody):
    item: Id = Field(description="The item to ask about")
    request: RecommendBody = Field(description="As for `POST /recommend`")


class RowsBody(UserOrVisitor, _Candidates, RowsQuery):
    pass


class ThreadsBody(UserOrVisitor, ThreadsQuery):
    pass
