import enum
import math
import uuid
from collections import namedtuple
from decimal import Decimal

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from spillcache.encodings.errors import Unreadable, UnsupportedType, ValueTooLarge
from spillcache.encodings.keys import MAX_KEY_BYTES, MAX_KEY_DEPTH, decode_key, encode_key

any_text = st.text(st.characters(exclude_categories=()))
keys = st.recursive(
    any_text
    | st.binary()
    | st.integers()
    | st.floats(allow_nan=False)
    | st.booleans()
    | st.none()
    | st.uuids(),
    lambda inner: st.lists(inner, max_size=4).map(tuple),
    max_leaves=8,
)
# Few enough that two draws are often equal, or nearly.
close_keys = st.recursive(
    st.sampled_from([0, 0.0, -0.0, False, 1, 1.0, True, 0.5, "", b"", "1", b"1", None]),
    lambda inner: st.lists(inner, max_size=2).map(tuple),
    max_leaves=2,
)


def nested(depth: int) -> object:
    key: object = 1
    for _ in range(depth):
        key = (key,)
    return key


@given(keys)
@example("\ud83d\ude00")
@example(("x" * 127, "x" * 128, "x" * 16384))
def test_a_key_comes_back_equal(key: object) -> None:
    assert decode_key(encode_key(key)) == key


@given(close_keys, close_keys)
def test_keys_share_bytes_exactly_when_they_are_equal(one: object, other: object) -> None:
    assert (encode_key(one) == encode_key(other)) == (one == other)


@given(st.floats(allow_nan=False, allow_infinity=False))
@example(1e308)
@example(-(2.0**63))
@example(2.0**63)
def test_a_float_is_its_int_only_when_whole(number: float) -> None:
    assert (encode_key(number) == encode_key(int(number))) == number.is_integer()


@given(keys)
def test_no_key_starts_with_a_byte_reserved_for_the_engine(key: object) -> None:
    assert encode_key(key)[:1] < b"\xfa"


@pytest.mark.parametrize(
    ("key", "data"),
    [
        ("", b""),
        ("né\ud800", b"n\xc3\xa9\xed\xa0\x80"),
        (b"1", b"\xf51"),
        (0, b"\xf6\x00"),
        (-128, b"\xf6\x80"),
        (128, b"\xf6\x80\x00"),
        (2**63, b"\xf6" + bytes(7) + b"\x80\x00"),
        (-(2**71), b"\xf6" + bytes(8) + b"\x80"),
        (1.5, b"\xf7" + bytes(6) + b"\xf8\x3f"),
        (-math.inf, b"\xf7" + bytes(6) + b"\xf0\xff"),
        (("a", (1,)), b"\xf8\x01a\x04\xf8\x02\xf6\x01"),
        (None, b"\xf9"),
        (uuid.UUID(int=1), b"\xf9" + bytes(15) + b"\x01"),
    ],
)
def test_the_stored_format_does_not_drift(key: object, data: bytes) -> None:
    assert encode_key(key) == data
    assert repr(decode_key(data)) == repr(key)


def test_a_subclass_acts_as_its_base_value() -> None:
    class Colour(str, enum.Enum):  # noqa: UP042 - str() of this kind is not its value.
        RED = "red"

    class Level(enum.IntEnum):
        HUGE = 2**80

    class Blob(bytes): ...

    class Ratio(float): ...

    point = namedtuple("point", "x y")
    assert encode_key(Colour.RED) == encode_key("red")
    assert encode_key(Level.HUGE) == encode_key(2**80)
    assert encode_key(point(Blob(b"a"), Ratio(2))) == encode_key((b"a", 2))


@pytest.mark.parametrize("unit", ["k", b"k", "é"])
def test_a_key_may_take_64_kib_and_no_more(unit: str | bytes) -> None:
    key = unit * (32768 if unit == "é" else 65536)
    assert len(encode_key(key)) <= MAX_KEY_BYTES
    assert decode_key(encode_key(key)) == key
    for too_long in (key + unit, (key,)):
        with pytest.raises(ValueTooLarge, match="64 KiB"):
            encode_key(too_long)


def test_a_tuple_that_shares_its_way_to_a_huge_size_is_refused_quickly() -> None:
    key: object = ()
    for _ in range(MAX_KEY_DEPTH - 1):
        key = (key,) * 100
    with pytest.raises(ValueTooLarge, match="64 KiB"):
        encode_key(key)


def test_tuples_nest_to_the_stated_limit() -> None:
    assert decode_key(encode_key(nested(MAX_KEY_DEPTH))) == nested(MAX_KEY_DEPTH)
    with pytest.raises(ValueTooLarge, match=f"{MAX_KEY_DEPTH} deep"):
        encode_key(nested(MAX_KEY_DEPTH + 1))


@pytest.mark.parametrize(
    ("key", "named"),
    [
        (math.nan, "NaN.*use None"),
        ((1, math.nan), "NaN"),
        ([1], "list: convert it"),
        (bytearray(b"a"), "bytearray"),
        (("a", frozenset()), "frozenset"),
        (Decimal(1), "decimal.Decimal"),
    ],
)
def test_other_keys_are_refused_by_name(key: object, named: str) -> None:
    with pytest.raises(UnsupportedType, match=named):
        encode_key(key)


@pytest.mark.parametrize(
    "data",
    [
        b"\xc3",
        b"\xf6",
        b"\xf6\x01\x00",
        b"\xf7" + bytes(8),
        b"\xf7" + b"\xff" * 8,
        b"\xf8\x05a",
        b"\xf8\x81\x00a",
        b"\xf8" + b"\xff" * 20,
        b"\xf8" + bytes([len(deep := encode_key(nested(MAX_KEY_DEPTH)))]) + deep,
        b"\xf9\x00",
        b"\xfa",
        pytest.param(b"k" * 65537, id="too long"),
    ],
)
def test_malformed_and_non_canonical_bytes_are_unreadable(data: bytes) -> None:
    with pytest.raises(Unreadable):
        decode_key(data)


@given(keys, st.integers(0, 40), st.integers(0, 3), st.binary(max_size=3))
def test_damaged_bytes_are_unreadable_or_another_keys_encoding(
    key: object, start: int, removed: int, inserted: bytes
) -> None:
    data = encode_key(key)
    data = data[:start] + inserted + data[start + removed :]
    try:
        found = decode_key(data)
    except Unreadable:
        return
    assert encode_key(found) == data
