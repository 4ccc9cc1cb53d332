"""The bytes are as docs/format*.md says: those in the samples, and those that are written now."""

import hashlib
import hmac
import pickle
import struct

import pytest

from tests.format import contents, frameworks
from tests.format.collection_reader import Collection
from tests.format.contents import COLLECTIONS, PLAIN, SECRET, SETTINGS, WRITTEN_AT
from tests.format.reader import Directory, key_of, number, value_of, xxh3
from tests.format.samples import FOLDER, make, unpack

NOW_MS = WRITTEN_AT * 1000
LATER = b"\xfa\x05later\xfa\x02\xf6\x01"


def named(name, description):
    return [f"tests.format.contents.{name}", xxh3(ascii(description).encode(), 0) % 2**32]


POINT = [41, *named("Point", [("x", ["int"]), ("y", ["float"])]), "x", 1, "y", 2.0]
SHAPE = named("Shape", [("corners", ["list", "Point"]), ("colour", ["Colour"])])
USER = named("User", [("name", ["str"]), ("age", ["int"])])
FIELDS = [2, "names", [0, "a", "b"], "formats", [0, "|u1", [1, "<f4", [1, 2]]]]
FIELDS += ["offsets", [0, 0, 1], "titles", [0, None, None], "itemsize", 9, "aligned", False]
NODES = {
    "containers": [
        *([1, 1], [2, [1, 1, 2], 3], [3, 4], [4, 5]),
        *([10, bytes(8) + b"\1"], [11, 1.0, 2.0], [12, b"x"]),
    ],
    "others": [[13, "1.50"], [14, bytes(15) + b"\7"], [15, "a/b"], [16, "c"], [17, "d"]],
    "times": [
        [20, 2024, 2, 29],
        [21, 1, 2, 3, 4, 0, [24, 7200 * 10**6, "east"]],
        [22, 2024, 10, 27, 2, 30, 0, 0, 1, [25, "Europe/Paris"]],
        [23, -1, 2, 3],
    ],
    "numpy": [
        [30, "<i2", [1, 3, 2], "F", struct.pack("<6h", *range(6))],
        [30, FIELDS, [1, 1], "C", struct.pack("<Bff", 1, 2, 3)],
        [31, [1, 2], 1, "a"],
        [32, "<f4", struct.pack("<f", 1.5)],
        [33, "text"],
    ],
    "classes": [
        [40, *SHAPE, "corners", [0, POINT], "colour", [43, *named("Colour", 1), "RED"]],
        [44, *named("Access", [("READ", 1), ("WRITE", 2)]), 3],
        [42, *USER, [3, "name"], None, None, "name", "Ada", "age", 0],
    ],
}


@pytest.fixture(scope="module", params=["0.1.0-closed", "0.1.0-killed", "written now"])
def folder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sample")
    if request.param == "written now":
        make(folder, "killed")
    else:
        unpack(FOLDER / f"{request.param}.tar.xz", folder)
    return folder


@pytest.fixture(scope="module")
def directory(folder):
    return Directory(folder / "cache")


def test_the_catalog_and_the_headers(directory):
    catalog = directory.catalog
    assert set(catalog) == {"versions", "identity", "settings", "watermark", "marks", "ram_file"}
    assert catalog["versions"] == [1, 1, 0]
    assert set(catalog["settings"]) == {"current", "waiting", "named", "serial"}
    assert SETTINGS.items() <= catalog["settings"]["current"].items()
    assert {kind: set(details) for kind, details in directory.details.items()} == {
        "journal": {"settings", "size"},
        "snapshot": {"settings", "entries"},
        "flash": {"settings"},
    }


def test_every_kind_and_the_usual_records_are_there(directory):
    kinds = {entry.kind for entry in directory.entries.values()}
    assert kinds == {*range(11), *range(32, 37), *range(62, 69)}
    assert directory.records == {0, 0x80, 0x81, 0x83}


@pytest.mark.parametrize("prefix", [b"", LATER], ids=["snapshot", "journal"])
def test_keys_and_values(directory, prefix):
    stored = {
        key_of(key.removeprefix(prefix)): directory.payload(key)
        for key in directory.entries
        if key.startswith(prefix) and key.removeprefix(prefix) < b"\xfa"
    }
    expected = PLAIN | {key: [0, *nodes] for key, nodes in NODES.items()}
    expected |= {"stream": contents.STREAM, "compressed": contents.PAGE, "replaced": "new"}
    for key, value in expected.items():
        assert repr(value_of(*stored[key])) == repr(value)
    assert "deleted" not in stored
    entry = directory.entries[prefix + b"expiring"]
    assert (entry.expires_ms, key_of(entry.tag)) == (NOW_MS + 3_600_000, contents.TAG)
    pickled, key = pickle.dumps(contents.PICKLED, 5), prefix + b"signed pickle"
    message = b"spillcache pickle 1\0" + struct.pack("<I", len(key)) + key + pickled
    assert stored["pickle"] == (8, pickled)
    assert stored["signed pickle"] == (9, hmac.digest(SECRET.encode(), message, "sha256") + pickled)


@pytest.mark.parametrize("prefix", [b"", LATER], ids=["snapshot", "journal"])
def test_collections(directory, prefix):
    for key, (_, _, content) in COLLECTIONS.items():
        found = Collection(directory, prefix + key.encode())
        if key == "expiring hash":
            assert found.deadlines == {"fading": NOW_MS + 600_000, "faded": NOW_MS + 50_000}
            del found.content["faded"]
        assert found.content == content


def test_locks_and_rate_limits(directory):
    states = {key_of(key[1:]): it for key, it in directory.entries.items() if key[:1] == b"\xfb"}
    assert struct.unpack("<16sQQ", states["lock", "held"].value)[2] == NOW_MS + 3_600_000
    assert number(states["rate limiter", "spent"].value) == (WRITTEN_AT + 3600) * 10**9


def test_sessions(folder):
    site, prefix = Directory(folder / "site"), b"\xfa\x08sessions"
    key = hashlib.sha256(frameworks.DJANGO_ID.encode()).hexdigest()[:40]
    assert Collection(site, prefix + key.encode()).content == {
        None: [WRITTEN_AT, 14 * 86400, "7"],
        "_auth_user_id": b'"7"',
        "cart": b'[1,{"a":null}]',
    }
    assert Collection(site, prefix + b"\xf8\x04user\x017").content == {key: True}
    key = hashlib.sha256(frameworks.FLASK_ID.encode()).hexdigest()[:40]
    assert Collection(site, prefix + key.encode()).content["user_id"] == b"\x02\x08"
