import dataclasses
import datetime as dt
import enum
import functools
import gc
import io
import math
import pathlib
import subprocess
import sys
import threading
import tracemalloc
import uuid
from collections import OrderedDict, namedtuple
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from fractions import Fraction
from typing import Annotated, Any, Generic, Literal, NamedTuple, NewType, TypedDict, TypeVar
from zoneinfo import ZoneInfo

import msgpack
import numpy as np
import pydantic
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_st

from spillcache.encodings.errors import SettingError, Unreadable, UnsupportedType, ValueTooLarge
from spillcache.encodings.limits import MAX_DEPTH, MAX_ITEMS
from spillcache.encodings.plain import unpack_tree
from spillcache.encodings.tags import Tag
from spillcache.encodings.values import Codec, Kind

KEY = b"key"
T = TypeVar("T")


class Colour(enum.Enum):
    RED = 1
    MIXED = (1, 2)


class Access(enum.IntFlag):
    READ = 1
    WRITE = 2


class Point(NamedTuple):
    x: int
    colour: "Colour"


@dataclasses.dataclass(frozen=True, slots=True)
class Line:
    points: tuple[Point, ...]


@dataclasses.dataclass
class Drawing:
    lines: "dict[str, list[Line]] | OnlyForTypeCheckers"  # noqa: F821
    access: Annotated[Access | None, "who may edit"] = None
    parent: "Drawing | None" = None


class User(pydantic.BaseModel, extra="allow"):
    name: str
    seen: dt.datetime | None = None
    _visits: int = 0


class Page(pydantic.BaseModel, Generic[T]):
    items: list[T]


class Tripwire:
    """Counts the times that it is unpickled."""

    loads = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Tripwire.trip, ()

    @staticmethod
    def trip() -> str:
        Tripwire.loads += 1
        return "tripped"


any_text = st.text(st.characters(exclude_categories=()), max_size=8)
zones = st.sampled_from(
    [
        None,
        dt.UTC,
        dt.timezone(-dt.timedelta(hours=3, microseconds=1)),
        dt.timezone(dt.timedelta(hours=1), "CET"),
        ZoneInfo("Europe/Berlin"),
    ]
)
hashable_leaves = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.sampled_from([2**63 - 1, 2**63, -(2**63), -(2**63) - 1, 2**64, -(2**200)]),
    st.floats(),
    st.complex_numbers(),
    any_text,
    st.binary(max_size=8),
    st.dates(),
    st.times(timezones=zones),
    st.datetimes(timezones=zones),
    st.timedeltas(),
    zones,
    st.decimals(allow_nan=False),
    st.uuids(),
    *(any_text.map(cls) for cls in (pathlib.Path, pathlib.PurePosixPath, pathlib.PureWindowsPath)),
    st.sampled_from([*Colour, Access(0), Access(3), Access(9), Line((Point(1, Colour.RED),))]),
)
hashables = hashable_leaves | st.tuples(hashable_leaves) | st.frozensets(st.integers(), max_size=3)
values = st.recursive(
    hashables | st.binary(max_size=8).map(bytearray) | st.sets(hashables, max_size=3),
    lambda inner: st.one_of(
        st.lists(inner, max_size=4),
        st.lists(inner, max_size=4).map(tuple),
        st.dictionaries(hashables, inner, max_size=4),
        st.builds(Drawing, inner),
    ),
    max_leaves=10,
)


def exact(value: Any) -> object:
    """Equal only for the same types and contents throughout, with NaN, -0.0 and fold told apart."""
    if isinstance(value, list | tuple):
        return type(value), [exact(item) for item in value]
    if isinstance(value, dict):
        return type(value), [exact(pair) for pair in value.items()]
    if isinstance(value, set | frozenset):
        return type(value), sorted(repr(exact(item)) for item in value)
    if isinstance(value, Drawing):
        return Drawing, exact(vars(value))
    return type(value), repr(value)


def round_trip(value: object, writer: Codec | None = None, reader: Codec | None = None) -> Any:
    writer = writer or Codec()
    return (reader or writer).decode(*writer.pack(value, KEY), KEY)


def nest(leaf: object, depth: int, cls: type = list) -> Any:
    return functools.reduce(lambda inner, _: cls([inner]), range(depth), leaf)


def decode_tree(tree: object) -> Any:
    return Codec([Drawing, User]).decode(Kind.RICH, msgpack.packb(tree), KEY)


def run_python(source: str) -> str:
    command = [sys.executable, "-c", source]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


class TestBuiltInTypes:
    @settings(max_examples=300)
    @given(values)
    @example([bytearray(b"a"), b"a"])
    @example({(1, 2): "\ud800", 1: {1.5: None}})
    @example(["\udfff"])
    @example([[int(Tag.TUPLE), 1], ()])
    @example([Decimal("sNaN"), Decimal("-0.00"), Decimal("1" * 60)])
    @example(dt.datetime(2021, 10, 31, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin")))
    def test_a_value_comes_back_equal_and_of_the_same_types(self, value: object) -> None:
        assert exact(round_trip(value, Codec([Drawing]))) == exact(value)

    @pytest.mark.parametrize(
        ("value", "kind", "data"),
        [
            (b"\xff", 0, b"\xff"),
            ("é\ud800", 1, b"\xc3\xa9\xed\xa0\x80"),
            (0, 2, b"\x00"),
            (-129, 2, b"\x7f\xff"),
            (2**64, 2, bytes(8) + b"\x01"),
            (1.0, 3, bytes(6) + b"\xf0\x3f"),
            (None, 4, b""),
            (True, 5, b"\x01"),
            ({"a": [1, None, False]}, 6, b"\x81\xa1a\x93\x01\xc0\xc2"),
            ({"at": (1, 2)}, 7, b"\x93\x02\xa2at\x93\x01\x01\x02"),
            (dt.date(1, 2, 3), 7, b"\x94\x14\x01\x02\x03"),
        ],
    )
    def test_the_stored_format_does_not_drift(self, value: object, kind: int, data: bytes) -> None:
        assert Codec().pack(value, KEY) == (kind, data)
        assert exact(Codec().decode(kind, data, KEY)) == exact(value)

    def test_every_width_of_msgpack_header_is_read(self) -> None:
        sizes = (0, 15, 16, 31, 32, 255, 256, 65535, 65536)
        value = [
            [["x" * size, b"x" * size, [0] * size, dict.fromkeys(range(size))] for size in sizes],
            [sign * 2**bits - less for bits in range(63) for sign in (1, -1) for less in (0, 1)],
            [2**63 - 1, -(2**63), 0.1],
        ]
        assert Codec().pack(value, KEY)[0] == Kind.PLAIN
        assert round_trip(value) == value

    def test_bytes_are_not_copied(self) -> None:
        value = bytes(1000)
        assert round_trip(value) is value

    @pytest.mark.parametrize(
        "value",
        [
            object(),
            memoryview(b"a"),
            msgpack.ExtType(1, b"a"),
            msgpack.Timestamp(1),
            OrderedDict(),
            Fraction(1, 2),
            Colour.RED,
            Access.READ,
            Point(1, Colour.RED),
            type("Markup", (str,), {})("<b>"),
            type("Decimal", (), {})(),
            type("Moment", (dt.datetime,), {})(2020, 1, 1),
            np.ma.array([1]),
        ],
        ids=lambda value: type(value).__name__,
    )
    def test_another_type_is_refused_with_its_name_and_both_remedies(self, value: object) -> None:
        message = rf"{type(value).__name__} cannot be stored.*types=.*allow_pickle=True"
        for holder in (value, {"a": [value]}):
            with pytest.raises(UnsupportedType, match=message):
                Codec().pack(holder, KEY)

    def test_a_zone_that_cannot_be_named_is_refused(self) -> None:
        class Local(dt.tzinfo): ...

        utc_file = b"TZif" + bytes(35) + b"\x01\0\0\0\x04" + bytes(6) + b"UTC\0"
        for zone in (Local(), ZoneInfo.from_file(io.BytesIO(utc_file))):
            with pytest.raises(UnsupportedType, match="time zone"):
                Codec().pack(dt.time(tzinfo=zone), KEY)


class TestLimits:
    @pytest.mark.parametrize(
        ("leaf", "cls"), [(1, list), (1, tuple), (dt.datetime(2020, 1, 1, tzinfo=dt.UTC), list)]
    )
    def test_values_nest_to_the_stated_limit(self, leaf: object, cls: type) -> None:
        assert round_trip(nest(leaf, MAX_DEPTH, cls)) == nest(leaf, MAX_DEPTH, cls)
        with pytest.raises(ValueTooLarge, match=f"{MAX_DEPTH} levels"):
            Codec().pack(nest(leaf, MAX_DEPTH + 1, cls), KEY)

    def test_a_cycle_is_refused_unless_pickle_is_allowed(self) -> None:
        ring: list[object] = []
        ring += [ring, ring]
        drawing = Drawing({})
        drawing.parent = drawing
        for value in (ring, drawing):
            with pytest.raises(ValueTooLarge, match="contains itself"):
                Codec([Drawing]).pack(value, KEY)
        copy = round_trip(ring, Codec(allow_pickle=True))
        assert copy[0] is copy

    def test_sharing_that_would_never_finish_being_written_is_refused(self) -> None:
        value = functools.reduce(lambda inner, _: (inner,) * 100, range(20), ())
        with pytest.raises(ValueTooLarge, match=f"{MAX_ITEMS} items"):
            Codec().pack(value, KEY)


class TestNumPy:
    @given(
        numpy_st.arrays(
            numpy_st.scalar_dtypes()
            | numpy_st.unicode_string_dtypes()
            | numpy_st.array_dtypes(allow_subarrays=True, max_size=3),
            numpy_st.array_shapes(min_dims=0, min_side=0, max_side=3),
        )
    )
    @example(np.arange(6).reshape(2, 3).T)
    @example(np.arange(10)[::-2])
    @example(np.ones(2, np.dtype("i1,f8", align=True)))
    def test_an_array_comes_back_writable_with_its_dtype_and_shape(self, array: Any) -> None:
        copy = round_trip(array)
        assert (type(copy), copy.dtype, copy.shape) == (np.ndarray, array.dtype, array.shape)
        assert repr(copy.tolist()) == repr(array.tolist())
        assert copy.flags.writeable
        assert np.isfortran(copy) == np.isfortran(array)

    @pytest.mark.parametrize(
        "scalar",
        [
            *(np.dtype(code).type(1) for code in "?bBhHiIlLqQefdgFDG"),
            np.datetime64("2020-01-01"),
            np.timedelta64(5, "10ms"),
            np.str_(""),
            np.str_("a\0"),
            np.bytes_(b"a\0"),
            np.ones(1, "i4,f4")[0],
        ],
        ids=repr,
    )
    def test_a_scalar_keeps_its_type(self, scalar: Any) -> None:
        (copy,) = round_trip([scalar])
        assert (type(copy), copy.dtype, copy) == (type(scalar), scalar.dtype, scalar)

    def test_an_object_array_is_stored_by_value(self) -> None:
        array = np.array([[None, "a"], [[1, 2], (3, 4)]], dtype=object)
        copy = round_trip(array)
        assert (copy.dtype, copy.tolist()) == (array.dtype, array.tolist())

    @pytest.mark.parametrize("dtype", ["i4,O", np.dtypes.StringDType(), "V0"], ids=str)
    def test_a_dtype_that_is_not_just_its_bytes_is_refused(self, dtype: Any) -> None:
        with pytest.raises(UnsupportedType, match="dtype"):
            Codec().pack(np.zeros(1, dtype), KEY)


class TestClasses:
    def test_classes_are_reached_through_annotations(self) -> None:
        value = Drawing({"a": [Line((Point(1, Colour.MIXED),))]}, Access(3), Drawing({}))
        assert exact(round_trip(value, Codec([Drawing]), Codec([Drawing]))) == exact(value)

    @pytest.mark.parametrize(
        "hint",
        [
            Literal[Colour.RED],
            NewType("Paint", Colour),
            TypeVar("Bound", bound=Colour),
            TypedDict("Style", {"colour": Colour}),
            list["Colour"],
            tuple[Colour, pydantic.BaseModel, enum.Flag, Any],
        ],
        ids=str,
    )
    def test_a_class_is_reached_through_any_wrapper(self, hint: object) -> None:
        holder = dataclasses.make_dataclass("Holder", [("item", hint)])
        holder.__module__ = __name__
        assert round_trip(Colour.RED, Codec([holder])) is Colour.RED

    def test_a_dataclass_keeps_its_state_without_running_its_initialiser(self) -> None:
        made = []

        @dataclasses.dataclass
        class Price:
            cents: int

            def __post_init__(self) -> None:
                self.cents *= 100
                self.label = f"{self.cents}c"
                made.append(self)

            @functools.cached_property
            def lock(self) -> object:
                return threading.Lock()

        price = Price(2)
        assert price.lock
        assert vars(round_trip(price, Codec([Price]))) == {"cents": 200, "label": "200c"}
        assert len(made) == 1

    def test_a_model_keeps_its_extra_private_and_unset_fields(self) -> None:
        user = User.model_validate({"name": "a", "seen": "2020-01-01T00:00+02:00", "age": 3})
        user._visits = 7
        page = Page[User](items=[user, User(name="b")])
        copy = round_trip(page, Codec([Page[User]]))
        assert copy == page
        assert copy.items[0]._visits == 7
        assert copy.model_dump_json(exclude_unset=True) == page.model_dump_json(exclude_unset=True)

    def test_a_root_model_comes_back(self) -> None:
        cls = pydantic.RootModel[list[Colour]]
        assert round_trip(cls([Colour.RED]), Codec([cls])) == cls([Colour.RED])

    def test_an_unlisted_class_is_unreadable(self) -> None:
        with pytest.raises(Unreadable, match=r"Drawing.*not in this handle's types"):
            round_trip([Drawing({})], Codec([Drawing]), Codec([Line]))

    @pytest.mark.parametrize(
        "define",
        [
            lambda fields: dataclasses.make_dataclass("Row", fields),
            lambda fields: NamedTuple("Row", fields),
            lambda fields: pydantic.create_model("Row", **dict(fields)),
        ],
        ids=["dataclass", "named tuple", "model"],
    )
    def test_a_class_with_other_fields_is_unreadable(self, define: Any) -> None:
        old, same = define([("a", int)]), define([("a", int)])
        assert round_trip(old(a=1), Codec([old]), Codec([same])) == same(a=1)
        for fields in ([("b", int)], [("a", str)], [("a", int), ("b", int)]):
            with pytest.raises(Unreadable, match="Row has changed"):
                round_trip(old(a=1), Codec([old]), Codec([define(fields)]))

    @pytest.mark.parametrize("base", [enum.Enum, enum.Flag])
    def test_an_enum_may_gain_members_but_not_change_them(self, base: Any) -> None:
        old, grown = base("State", {"ON": 1}), base("State", {"ON": 1, "OFF": 2})
        assert round_trip(old.ON, Codec([old]), Codec([grown])) is grown.ON
        for members in ({"OFF": 1, "ON": 2}, {"UP": 1}):
            with pytest.raises(Unreadable, match="State has changed"):
                round_trip(old.ON, Codec([old]), Codec([base("State", members)]))

    def test_a_scripts_class_is_the_same_in_a_spawned_worker(self) -> None:
        parent = namedtuple("Row", "a", module="__main__")
        worker = namedtuple("Row", "a", module="__mp_main__")
        assert type(round_trip(worker(1), Codec([worker]), Codec([parent]))) is parent

    def test_a_class_whose_state_cannot_be_seen_may_not_be_listed(self) -> None:
        for cls in (Tripwire, dataclasses.make_dataclass("Bag", [], bases=(dict,))):
            with pytest.raises(SettingError, match=cls.__name__):
                Codec([cls])

    def test_two_classes_of_one_name_may_not_be_listed(self) -> None:
        with pytest.raises(SettingError, match="two classes"):
            Codec([namedtuple("Row", "a"), namedtuple("Row", "a")])

    def test_the_structure_shows_without_the_classes(self) -> None:
        _, data = Codec([Line]).pack(Line(()), KEY)
        tag, name, _, *fields = unpack_tree(data)
        assert (tag, name, fields) == (Tag.DATACLASS, f"{__name__}.Line", ["points", [Tag.TUPLE]])


class TestPickle:
    def test_only_what_needs_pickle_is_pickled(self) -> None:
        codec = Codec(allow_pickle=True)
        assert codec.pack((1, {2}), KEY)[0] == Kind.RICH
        assert codec.pack([Fraction(1, 2)], KEY)[0] == Kind.PICKLE
        assert round_trip([Fraction(1, 2)], codec) == [Fraction(1, 2)]

    @pytest.mark.parametrize(
        ("secret", "reader", "key", "reason"),
        [
            (None, Codec(), KEY, "allow_pickle=False"),
            ("a", Codec(secret="a"), KEY, "allow_pickle=False"),
            (None, Codec(allow_pickle=True, secret="a"), KEY, "unsigned"),
            ("a", Codec(allow_pickle=True), KEY, "no secret"),
            ("a", Codec(allow_pickle=True, secret="b"), KEY, "another secret"),
            ("a", Codec(allow_pickle=True, secret="a"), b"other", "another key"),
        ],
    )
    def test_a_pickle_that_is_not_trusted_is_not_loaded(
        self, secret: str | None, reader: Codec, key: bytes, reason: str
    ) -> None:
        kind, data = Codec(allow_pickle=True, secret=secret).pack(Tripwire(), KEY)
        loads = Tripwire.loads
        with pytest.raises(Unreadable, match=reason):
            reader.decode(kind, data, key)
        assert Tripwire.loads == loads

    def test_any_change_to_a_signed_pickle_is_caught(self) -> None:
        codec = Codec(allow_pickle=True, secret="a")
        kind, data = codec.pack(Tripwire(), KEY)
        assert codec.decode(kind, data, KEY) == "tripped"
        for at in range(len(data)):
            for changed in (data[:at], data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]):
                with pytest.raises(Unreadable, match="signed"):
                    codec.decode(kind, changed, KEY)

    def test_the_first_secret_signs_and_all_verify(self) -> None:
        old, both, new = (Codec((), True, each) for each in ("old", [b"new", "old"], "new"))
        assert round_trip(Fraction(1, 2), old, both) == Fraction(1, 2)
        assert round_trip(Fraction(1, 2), both, new) == Fraction(1, 2)

    def test_what_pickle_refuses_is_an_unsupported_type(self) -> None:
        with pytest.raises(UnsupportedType, match="lock"):
            Codec(allow_pickle=True).pack([threading.Lock()], KEY)

    def test_a_pickle_of_a_class_that_is_gone_is_unreadable(self) -> None:
        codec = Codec(allow_pickle=True)
        kind, data = codec.pack(Fraction(1, 2), KEY)
        with pytest.raises(Unreadable, match="does not load"):
            codec.decode(kind, data.replace(b"Fraction", b"Friction"), KEY)


class TestMalformedPayloads:
    codec = Codec([Drawing, User])

    def assert_unreadable_or_storable(self, kind: int, data: bytes) -> None:
        try:
            value = self.codec.decode(kind, data, KEY)
        except Unreadable as error:
            assert str(error)
        else:
            assert self.codec.pack(value, KEY)[0] <= Kind.RICH

    @given(st.integers(0, 12), st.binary(max_size=20))
    def test_random_bytes_raise_only_unreadable(self, kind: int, data: bytes) -> None:
        self.assert_unreadable_or_storable(kind, data)

    @given(values, st.integers(0), st.integers(0, 2), st.binary(max_size=2))
    def test_damaged_bytes_raise_only_unreadable(
        self, value: object, start: int, removed: int, inserted: bytes
    ) -> None:
        kind, data = self.codec.pack(value, KEY)
        start %= len(data) + 1
        self.assert_unreadable_or_storable(kind, data[:start] + inserted + data[start + removed :])

    @settings(max_examples=300)
    @given(
        st.recursive(
            st.sampled_from([None, 0, 1, -1, 2**62, math.nan, "", "C", "<i8", b"", bytes(8)]),
            lambda inner: st.builds(
                lambda tag, items: [int(tag), *items],
                st.sampled_from(Tag),
                st.lists(inner, max_size=4),
            ),
            max_leaves=8,
        )
    )
    def test_any_tag_with_any_items_raises_only_unreadable(self, tree: object) -> None:
        self.assert_unreadable_or_storable(Kind.RICH, msgpack.packb(tree))

    @pytest.mark.parametrize(
        "tree",
        [
            [],
            [99],
            [True],
            [Tag.LIST, {"a": 1}],
            [Tag.DICT, "odd"],
            [Tag.SET, [Tag.LIST]],
            [Tag.BYTEARRAY, 2**40],
            [Tag.ZONEINFO, "../zoneinfo/UTC"],
            [Tag.ZONEINFO, "No/Where"],
            [Tag.ARRAY, "|O", [Tag.TUPLE, 1], "C", bytes(8)],
            [Tag.ARRAY, "|V0", [Tag.TUPLE, 2**60], "C", b""],
            [Tag.ARRAY, "<i8", [Tag.TUPLE, 2**40], "C", bytes(8)],
            [Tag.OBJECT_ARRAY, [Tag.TUPLE, 2**40]],
            functools.reduce(lambda inner, _: [Tag.LIST, inner], range(400), 1),
        ],
    )
    def test_a_tree_that_no_value_makes_is_unreadable(self, tree: object) -> None:
        with pytest.raises(Unreadable):
            decode_tree(tree)

    @pytest.mark.parametrize(
        "data",
        [
            b"",
            b"\x01\x01",
            b"\xc1",
            b"\x81\x90\x01",
            b"\xa1\xff",
            b"\xc7\x00\x01",
            msgpack.packb([msgpack.Timestamp(1)]),
            pytest.param(b"\x91" * 100_000 + b"\x01", id="deep"),
        ],
    )
    def test_msgpack_that_no_value_makes_is_unreadable(self, data: bytes) -> None:
        with pytest.raises(Unreadable):
            Codec().decode(Kind.PLAIN, data, KEY)

    def test_memory_is_bounded_by_the_payload_whatever_its_headers_announce(self) -> None:
        data = b"\xdc\xff\xff" * 1000 + bytes(65535)
        tracemalloc.start()
        try:
            with pytest.raises(Unreadable):
                Codec().decode(Kind.PLAIN, data, KEY)
            assert tracemalloc.get_traced_memory()[1] < 10 * len(data)
        finally:
            tracemalloc.stop()

    def test_a_class_that_stored_bytes_name_is_not_imported(self) -> None:
        with pytest.raises(Unreadable, match="not in this handle's types"):
            decode_tree([Tag.DATACLASS, "tabnanny.NannyNag", 0])
        assert "tabnanny" not in sys.modules


class TestSharing:
    def test_threads_share_a_codec(self) -> None:
        codec = Codec([Drawing])

        def work(number: int) -> bool:
            batch = [{"n": [number] * 50}, Drawing({}, Access(number % 4))] * 200
            return [round_trip(value, codec) for value in batch] == batch

        with ThreadPoolExecutor(4) as pool:
            assert all(pool.map(work, range(8)))

    def test_code_that_the_collector_runs_may_use_the_codec_in_mid_call(self) -> None:
        codec, inner = Codec(), []
        batch = [[{"a": {"b": [number]}}] * 3 for number in range(50)] + [({1}, {"a": (2,)})]

        def re_enter(phase: str, info: object) -> None:
            inner.append(round_trip({"inner": [1]}, codec))

        threshold = gc.get_threshold()
        gc.callbacks.append(re_enter)
        gc.set_threshold(1)
        try:
            copies = [round_trip(value, codec) for value in batch]
        finally:
            gc.set_threshold(*threshold)
            gc.callbacks.remove(re_enter)
        assert copies == batch
        assert inner
        assert all(value == {"inner": [1]} for value in inner)

    def test_plain_values_and_settings_load_no_heavy_module(self) -> None:
        loaded = run_python(
            "import sys; before = set(sys.modules)\n"
            "from spillcache import settings\n"
            "from spillcache.encodings import keys, values\n"
            "settings.split({'ram_limit': '1GB', 'secret': 'a', 'types': ()})\n"
            "codec = values.Codec(allow_pickle=True, secret='a')\n"
            "codec.decode(*codec.pack({'a': [1]}, keys.encode_key((1, 'a'))), b'')\n"
            "print(*set(sys.modules) - before)"
        ).split()
        assert "msgpack" in loaded
        assert not {"numpy", "pydantic", "pickle", "decimal", "zoneinfo", "hmac"} & set(loaded)

    def test_a_process_that_has_imported_nothing_rebuilds_the_same_bytes(self) -> None:
        value = [Decimal(1), uuid.UUID(int=1), pathlib.Path("a"), ZoneInfo("UTC"), np.int8(1)]
        packed = Codec().pack(value, KEY)
        printed = run_python(
            "from spillcache.encodings.values import Codec\n"
            f"print(Codec().pack(Codec().decode(*{packed!r}, b''), b''))"
        )
        assert printed == repr(packed)
