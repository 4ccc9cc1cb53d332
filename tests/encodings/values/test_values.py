"""Built-in values, their limits, and a codec that threads share."""

import datetime as dt
import functools
import gc
import io
import pathlib
import uuid
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from fractions import Fraction
from zoneinfo import ZoneInfo

import msgpack
import numpy as np
import pytest
from hypothesis import example, given, settings

from spillcache.encodings.errors import UnsupportedType, ValueTooLarge
from spillcache.encodings.kinds import Kind
from spillcache.encodings.values.codec import Codec
from spillcache.encodings.values.limits import MAX_DEPTH, MAX_ITEMS
from spillcache.encodings.values.node_types import NodeType
from tests.encodings.values.specimens import (
    KEY,
    Access,
    Colour,
    Drawing,
    Point,
    exact,
    nest,
    round_trip,
    run_python,
    values,
)


class TestBuiltInTypes:
    @settings(max_examples=300)
    @given(values)
    @example([bytearray(b"a"), b"a"])
    @example({(1, 2): "\ud800", 1: {1.5: None}})
    @example(["\udfff"])
    @example([[int(NodeType.TUPLE), 1], ()])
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
            type("Ordered", (OrderedDict,), {})(),
            type("Ratio", (Fraction,), {})(1, 2),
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
        batch = [[{"a": {"b": [number]}}] * 3 for number in range(200)] + [({1}, {"a": (2,)})]

        def re_enter(phase: str, info: object) -> None:
            inner.append(round_trip({"inner": [1]}, codec))

        threshold = gc.get_threshold()
        gc.callbacks.append(re_enter)
        gc.set_threshold(1, 0)  # without the 0, a free-threaded Python waits for the heap to grow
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
            "from spillcache.encodings import keys\n"
            "from spillcache.encodings.values.codec import Codec\n"
            "settings.split({'ram_limit': '1GB', 'secret': 'a', 'types': ()})\n"
            "codec = Codec(allow_pickle=True, secret='a')\n"
            "codec.decode(*codec.pack({'a': [1]}, keys.encode_key((1, 'a'))), b'')\n"
            "print(*set(sys.modules) - before)"
        ).split()
        assert "spillcache.encodings.values.encoder" in loaded
        assert not {"numpy", "pydantic", "pickle", "decimal", "zoneinfo", "hmac"} & set(loaded)

    def test_a_process_that_has_imported_nothing_rebuilds_the_same_bytes(self) -> None:
        value = [Decimal(1), uuid.UUID(int=1), pathlib.Path("a"), ZoneInfo("UTC"), np.int8(1)]
        packed = Codec().pack(value, KEY)
        printed = run_python(
            "from spillcache.encodings.values.codec import Codec\n"
            f"print(Codec().pack(Codec().decode(*{packed!r}, b''), b''))"
        )
        assert printed == repr(packed)
