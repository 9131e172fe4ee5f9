"""The numbers that shape a list and are not learned. A bundle keeps its own, so an upgrade does not change them.

The numbers that define a feature or a live count stand beside it, as the ranker's weights are fitted to them.
A number that is added to a score is the logarithm of a factor in an item's odds.
"""

from pydantic import BaseModel, ConfigDict


class Policy(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    # Candidates. A list's first places are filled from a few, and its later ones from more: (places, candidates).
    tiers: tuple[tuple[int, int], ...] = ((32, 128), (160, 640), (1100, 1536), (10_000, 12_800))
    # Each source's weight when their rankings are merged.
    source_weights: dict[str, float] = {
        "threads": 1.0,
        "covisits": 1.0,
        "neighbors": 0.8,
        "category": 1.0,
        "trending": 0.7,
        "own items": 2.0,
        "context": 1.5,
        "focus": 2.0,
    }
    fusion_offset: float = 10  # the higher, the less a source's first place counts beside its later ones
    covisit_weights: tuple[float, float] = (1, 0.5)  # of what came after a recent item, and of what came before it
    neighbor_nominees: int = 32  # for each recent item
    # So many recent items each nominate some of their category, from among so many that are nearest in price.
    category_items: int = 3
    category_nominees: int = 64
    category_reach: int = 1024

    # Live counts count in full from a share of the traffic that the ranker was fitted on, or from a few events.
    enough_traffic: float = 0.25
    enough_events: float = 24
    most_traffic: float = 4  # beyond so many times that traffic, counts are scaled down
    log_trend_half_lives: float = 8  # after the training log ends, its trends halve in so many of their half-lives

    # The list for someone with no history. Each triple is for the half-lives of 2 hours, 12 hours and a week.
    trending_weights: tuple[float, float, float] = (1, 0.25, 0.01)
    # Fewer users than this, in 12 hours and in a week, could be one person's inventions.
    trending_users: tuple[float, float] = (5.5, 9.5)
    context_lasting_weight: float = 0.1  # of a context's events of the last months, beside those of the last days

    # Fading. An event keeps all of its weight for some days, half after more, and never less than a floor.
    fading_after_days: int = 120
    fading_half_days: int = 270
    fading_floor: float = 0.05
    fading_events: int = 3  # it takes so many recent events to show that the user has moved on

    # Rows lean toward their thread's latest item. With more of either, they foresee fewer of the next events.
    anchor_sharpness: float = 3.7  # what a cosine of 1 to that item is worth
    anchor_neighbor_gain: float = 2.2  # what its strongest neighbor gains
    anchor_most_share: float = 0.5  # of the score
    row_pool: int = 128  # a row that is named by a phrase takes its items from among so many of the nearest
    unlinked_penalty: float = 20  # for an item that has the phrase, and no visible link to the row's `because`
    fewest_in_row: int = 3  # a named row with fewer items is left out
    met_row: float = 1 / 3  # and so is that of a kind whose odds a purchase has lowered to this

    # Related items.
    similar_sharpness: float = 16  # what a cosine of 1 is worth
    similar_taste: float = 0.25  # the ranker's weight beside it
    other_kind_penalty: float = 48  # for an item of another kind, so that it comes after all the alternatives
    price_penalty: float = 6  # for the squared logarithm of the two prices' ratio
    most_price_penalty: float = 12
    together_sharpness: float = 6
    partner_gain: float = 6  # for any partner, so that a liking for an alternative cannot outweigh it
    partner_power: float = 4  # and more by the logarithm of its weight
    partner_scale: float = 10  # of that weight, which is typically at most 1
    partner_lenders: int = 5  # an item with no partners borrows those of so many of the nearest items
    enough_partners: int = 10  # with fewer of other kinds, it also borrows those of its own kind's best sellers
    lent_weight: float = 0.3  # of the strongest of those

    # Needs. What a purchase does to the odds of another of its kind is learned.
    # One of a kind is enough if a smaller share of its buyers' next purchases are of that kind too.
    one_is_enough: float = 0.45
    department: float = 0.1  # a category with over this share of the items is many kinds, and half that share will do
    met_need: float = 0.2  # a further factor in the odds of such a kind, once it is bought. In a cart it comes last
    purchase_partner_power: float = 1  # as `partner_power`, for the partners of what has just been bought
    # A cart lowers any other kind by a power of that kind's odds of being bought next, against those of this share.
    cart_own_kind: float = 0.9
    cart_power: float = 2
    durable_days: int = 180  # a kind that few people buy again stays lowered for so long
    # A thing is due from and until these multiples of the time after which its buyers buy it again.
    due_from: float = 0.8
    due_until: float = 4
    most_due: int = 3  # in a list that hides what the user has had

    # Reasons.
    weakest_cause: float = 0.58  # the link to a past item that makes it the cause, in a small catalog
    weakest_untrained_cause: float = 0.3  # with no model, sharing a category gives a link of about 0.5
    neighbor_link: float = 14  # what a neighbor's weight of 1 adds to a link, beside the cosine
    link_decline: float = 0.02  # for the logarithm of how many items ago the past one was
    # A shopper sees a link between two titled items that share a kind, or that pass one of these.
    visible_likeness: float = 0.25  # of their titles
    visible_neighbor: float = 1.1  # times the typical weight of an item's strongest neighbor
    visible_users: float = 2.5  # who have lately had one just after the other
    best_sellers: int = 10
    certain_cause: float = 1.4  # so many times that link names the cause even of a best seller
    telling_part: float = 1.0  # a part of the score that is worth naming

    # What a request can ask for.
    facet_items: int = 32  # a value's score is summed over so many of the user's best
    variety_penalty: float = 16  # for a twin of a listed item, at a `variety` of 1
    rotation_penalty: float = 6  # for each showing, at a `rotate` of 1
    exploration_taste: float = 0.5  # an item's odds of being drawn, as a power of its odds by the score
    exploration_tier_ratio: float = 4  # items of up to 2 users come first, then those of up to 14, and so on
    exploration_views: float = 10  # so many reported views say as much of an item as one user does
    # An item with no click is no longer explored after so many views, or once an average item would have had so many.
    unclicked_views: float = 200
    unclicked_expected: float = 3

    # Audiences.
    activity_half_days: int = 20  # an event of this age counts for half
    audience_power: float = 0.75  # of an item's share of the next event, as later events are less foreseeable


DEFAULT_POLICY = Policy()
