"""What the stored samples hold, as plain Python. Add to it only together with a new sample.

The names of this module and of its classes are in the samples.
"""

import datetime as dt
import enum
import math
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pydantic


class Colour(enum.Enum):
    RED = 1


class Access(enum.Flag):
    READ = 1
    WRITE = 2


class Point(NamedTuple):
    x: int
    y: float


@dataclass
class Shape:
    corners: list[Point]
    colour: Colour


class User(pydantic.BaseModel):
    name: str
    age: int = 0


WRITTEN_AT = 1_700_000_000
OPTIONS = {"types": [Shape, Access, User], "allow_pickle": True}
SECRET = "sample"
SETTINGS = {"ram_limit": 4 << 20, "flash_limit": 16 << 20, "eviction": "lfu", "inline_limit": 200}
LONG = bytes(range(256)) * 4

PLAIN = {
    "bytes": b"\x00\xff",
    "str": "naïve \ud800",
    "int": -129,
    "huge int": 1 << 80,
    "float": -0.25,
    "none": None,
    "bool": True,
    "plain": {"a": [1, 2.5, None, False, b"x", "y"]},
    "on flash": LONG,
    "list on flash": list(range(300)),
    "": "the empty key",
    "k" * 300: "a wide entry",
    b"bytes": "a bytes key",
    -7: "an int key",
    1.5: "a float key",
    None: "the None key",
    UUID(int=5): "a UUID key",
    ("a", (1, None)): "a tuple key",
}
RICH = {
    "containers": [(1,), {(1, 2): 3}, {4}, frozenset({5}), 1 << 64, 1 + 2j, bytearray(b"x")],
    "others": [Decimal("1.50"), UUID(int=7), Path("a/b"), PurePosixPath("c"), PureWindowsPath("d")],
    "times": [
        dt.date(2024, 2, 29),
        dt.time(1, 2, 3, 4, dt.timezone(dt.timedelta(hours=2), "east")),
        dt.datetime(2024, 10, 27, 2, 30, tzinfo=ZoneInfo("Europe/Paris"), fold=1),
        dt.timedelta(-1, 2, 3),
    ],
    "numpy": [
        np.arange(6, dtype="<i2").reshape(2, 3).T,
        np.array([(1, [2.0, 3.0])], dtype=[("a", "u1"), ("b", "<f4", 2)]),
        np.array([1, "a"], dtype=object),
        np.float32(1.5),
        np.str_("text"),
    ],
    "classes": [Shape([Point(1, 2.0)], Colour.RED), Access.READ | Access.WRITE, User(name="Ada")],
}
PICKLED = range(3)
STREAM = LONG * 1100  # over one block of the checksum
PAGE = "<li>tea</li>" * 1000
TAG = ("user", 7)

# By key: the type, the encoding and the content.
COLLECTIONS = {
    "small hash": ("hash", "listpack", {"name": "Ada", 7: [1, 2], b"n": None, "f": 0.5}),
    "large hash": ("hash", "hashtable", {f"f{n}": n for n in range(600)} | {"n" * 600: LONG}),
    "expiring hash": ("hash", "hashtable", {"kept": 1, "fading": 2}),
    "narrow intset": ("set", "intset", {-3, 1, 2}),
    "middle intset": ("set", "intset", {1, 1 << 20}),
    "wide intset": ("set", "intset", {1, -(1 << 40)}),
    "small set": ("set", "listpack", {"a", 1, (2, 3)}),
    "large set": ("set", "hashtable", {f"m{n}" for n in range(300)}),
    "large set of ints": ("set", "hashtable", set(range(600))),
    "small zset": ("zset", "listpack", {"a": -math.inf, "b": 1.5, "c": 2.0}),
    "large zset": ("zset", "btree", {f"m{n}": n / 2 for n in range(600)}),
    "small list": ("list", "listpack", ["a", 1, None, b"b" * 70]),
    "large list": ("list", "quicklist", [*range(6000), LONG]),
}
