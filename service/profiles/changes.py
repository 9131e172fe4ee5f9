"""Changing a user's attributes, and merging two users' profiles."""

from collections.abc import Callable, Container, Mapping

from splitrec.model.context_values import MAX_KEYS, ContextValues, with_defaults
from splitrec.service.history.markers import erased_until_us
from splitrec.service.profiles.records import StoredLists, pack_attributes, unpack_attributes
from splitrec.service.stores.base import ProfileChange, ProfilePart, Store, retry_on_conflict


class TooManyAttributesError(ValueError):
    pass


async def change_attributes(store: Store, user: str, changes: Mapping[str, str | None]) -> ContextValues:
    """Merges them key by key, where None removes one, and gives all that the user then has."""

    def merged(packed: bytes) -> bytes:
        attributes = {key: value for key, value in {**unpack_attributes(packed), **changes}.items() if value}
        if len(attributes) > MAX_KEYS:
            raise TooManyAttributesError(f"a user has at most {MAX_KEYS} attributes. Null removes one")
        return pack_attributes(attributes)

    return unpack_attributes(await _change(store, user, "attributes", merged))


async def merge_profiles(store: Store, source: str, target: str, left_out: Container[str] = ()) -> None:
    """The target gains the attributes that it lacks, and the source's lists. Those are not counted again."""
    moving = (await store.read([source]))[0].profile
    erased_us = await erased_until_us(store, target) if moving.impressions else 0

    def with_attributes(packed: bytes) -> bytes:
        return pack_attributes(with_defaults(unpack_attributes(packed), unpack_attributes(moving.attributes)))

    def with_lists(packed: bytes) -> bytes:
        stored = StoredLists.unpack(packed)
        lists = StoredLists.unpack(moving.impressions).lists()
        lists = [shown for shown in lists if shown.id not in left_out and shown.time_us > erased_us] + stored.lists()
        both = {(shown.time_us, shown.id): shown for shown in lists}
        stored.lines = []
        stored.put(both.values())
        return stored.pack()

    if moving.attributes:
        await _change(store, target, "attributes", with_attributes)
    if moving.impressions:
        await _change(store, target, "impressions", with_lists)


async def _change(store: Store, user: str, part: ProfilePart, change: Callable[[bytes], bytes]) -> bytes:
    async def attempt() -> bytes | None:
        stored: bytes = getattr((await store.read([user]))[0].profile, part)
        content = change(stored)
        return content if all(await store.write_profiles(part, [ProfileChange(user, stored, content)])) else None

    return await retry_on_conflict(attempt)
