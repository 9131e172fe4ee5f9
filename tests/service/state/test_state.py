from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from splitrec.model.event_types import Roles
from splitrec.model.inference.runtime import States
from splitrec.model.state_layout import FIELDS, LAST_TIME_US
from splitrec.service.events import NO_VERSION
from splitrec.service.state import event_index
from splitrec.service.state.cache import StateCache
from splitrec.service.state.codec import StateCodec
from splitrec.service.state.user_state import UserState


@given(st.integers(0, 99), st.sampled_from([1e-20, 1, 1e20]))
def test_a_packed_state_keeps_its_integers_and_nearly_its_numbers(seed, scale):
    rng = np.random.default_rng(seed)
    user, threads = ((scale * rng.normal(size=shape)).astype(np.float32) for shape in [(3, 128), (3, 6, 192)])
    counters = rng.integers(2**31, size=(3, 7, FIELDS))
    counters[..., LAST_TIME_US] = rng.integers(2**62, size=(3, 7))
    states = States(user, threads, counters)
    codec = StateCodec(states.take(slice(1)))
    packed = codec.pack(states)
    back = codec.unpack(packed)
    assert np.array_equal(back.counters, counters)
    for part in range(2):
        np.testing.assert_allclose(back[part], states[part], rtol=2**-16)
    assert codec.pack(back) == packed
    # Redis adds a header of 5 bytes and a terminator.
    assert (
        len(
            StateCache("0" * 12, SimpleNamespace(roles=Roles(), are_current=None))
            .pack(UserState(packed[0], b""), NO_VERSION.next())
            .state
        )
        <= 4096 - 6
    )


@pytest.mark.parametrize("others", [0, 50])
def test_a_fingerprint_counts_only_at_the_start_of_a_record(others):
    wanted = event_index.fingerprint("a")
    disguised = event_index.RECORD.pack(b"12345678", int.from_bytes(wanted, "little", signed=True), 0, 0, 0, 0)
    assert event_index.finder(disguised, 1 + others)(wanted) is None
    assert event_index.finder(disguised + event_index.RECORD.pack(wanted, 1, 0, 0, 0, 0), 1 + others)(wanted) == 32
