import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from splitrec.model.arrays import distinct


@given(st.lists(st.integers(0, 9)), st.sampled_from([0, 32, 59]))
def test_distinct_is_numpys_unique(numbers, shift):
    keys = np.array(numbers, np.int64) << shift
    for found, expected in zip(distinct(keys), np.unique(keys, return_inverse=True), strict=True):
        assert found.tolist() == expected.tolist()
