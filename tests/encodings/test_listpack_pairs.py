import pytest
from hypothesis import given
from hypothesis import strategies as st

from spillcache.encodings.errors import Unreadable
from spillcache.encodings.listpack import count_elements, pack_pairs, unpack_pairs

# The sizes on both sides of each change in an element's head.
payloads = st.binary() | st.builds(bytes, st.sampled_from([15, 16, 63, 64, 255, 256, 1 << 16]))
pairs = st.tuples(payloads, st.integers(0, 10) | st.integers(0, 255), payloads)


@given(st.lists(pairs, max_size=10))
def test_pairs_round_trip(some):
    assert unpack_pairs(pack_pairs(some)) == some
    assert count_elements(pack_pairs(some)) == 2 * len(some)


@given(pairs, st.data())
def test_a_listpack_cut_inside_a_pair_is_unreadable(pair, data):
    packed = pack_pairs([pair])
    with pytest.raises(Unreadable):
        unpack_pairs(packed[: data.draw(st.integers(1, len(packed) - 1))])
