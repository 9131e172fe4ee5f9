import pytest

from splitrec.model.event_types import NamedTypes, Roles

TYPES = ["view", "Purchase", "order completed", "RETURN", "dislike", "view_item_list", "like"]


@pytest.mark.parametrize(
    ("roles", "goals", "negatives"),
    [
        (Roles(), ["Purchase", "order completed"], ["RETURN", "dislike"]),
        (Roles(NamedTypes(goal_types=("like",))), ["like"], ["RETURN", "dislike"]),
        (Roles(NamedTypes(("usual", "like"), ("none",))), ["Purchase", "order completed", "like"], []),
        (Roles(NamedTypes(goal_types=("RETURN",))), ["RETURN"], ["dislike"]),
        (Roles(ignored=["RETURN", "Purchase"]), ["Purchase", "order completed"], ["dislike"]),
    ],
)
def test_the_usual_names_have_their_roles_unless_others_are_named(roles, goals, negatives):
    assert roles.among(TYPES) == {"goal": goals, "negative": negatives, "impression": ["view_item_list"]}


def test_newer_types_win_where_they_differ():
    old, new = NamedTypes(("like", "save"), ("skip",)), NamedTypes(negative_types=("like",))
    assert old.extended(new) == NamedTypes(("save",), ("skip", "like"))
    assert old.replaced(new) == NamedTypes(("save",), ("like",))
    with pytest.raises(ValueError, match="both a goal and an impression"):
        NamedTypes(("like",), ("none",), ("like", "none")).check()
