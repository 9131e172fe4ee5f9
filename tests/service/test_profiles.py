import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from model.runtime.recommender import States
from model.state_layout import FIELDS, LAST_TIME_US
from service import trails
from service.cache import ProfileCache
from service.events import Head
from service.profiles import Profile
from service.states import StateCodec


@given(st.integers(0, 99), st.sampled_from([1e-20, 1, 1e20]))
def test_a_packed_state_keeps_its_integers_and_nearly_its_numbers(seed, scale):
    rng = np.random.default_rng(seed)
    user, threads = ((scale * rng.normal(size=shape)).astype(np.float32) for shape in [(3, 128), (3, 6, 192)])
    marks = rng.integers(2**31, size=(3, 7, FIELDS))
    marks[..., LAST_TIME_US] = rng.integers(2**62, size=(3, 7))
    states = States(user, threads, marks)
    codec = StateCodec(states.take(slice(1)))
    packed = codec.pack(states)
    back = codec.unpack(packed)
    assert np.array_equal(back.marks, marks)
    for part in range(2):
        np.testing.assert_allclose(back[part], states[part], rtol=2**-16)
    assert codec.pack(back) == packed
    # Redis adds a header of 5 bytes and a terminator.
    assert len(ProfileCache("0" * 12).pack(Profile(packed[0], b""), Head.new(0)).state) <= 4096 - 6


def test_a_fingerprint_counts_only_at_the_start_of_a_record():
    disguised = trails.RECORD.pack(b"12345678", int.from_bytes(trails.fingerprint("a"), "little", signed=True), 0, 0)
    assert not trails.holds(disguised, "a")
    assert trails.holds(disguised + trails.RECORD.pack(trails.fingerprint("a"), 1, 0, 0), "a")
