"""The commands on a client's own connection."""

import re
import time

from spillcache.tools.server import words
from spillcache.tools.server.commands import keys
from spillcache.tools.server.limits import MAX_LABEL_BYTES
from spillcache.tools.server.session import Session
from spillcache.tools.server.shapes import OK, Refusal, Text, status

VALKEY_VERSION = "9.0.0"
"""The release whose commands these are. Clients choose what to send by it."""

_PONG = status("PONG")
# valkey-py cannot read a client's description that lacks one of these.
_UNCOUNTED = "idle sub psub qbuf qbuf-free argv-mem obl oll omem tot-mem"


def ping(_: Session, *given: bytes) -> object:
    """PING."""
    if len(given) > 1:
        raise words.wrong_count("ping")
    return given[0] if given else _PONG


def echo(_: Session, word: bytes) -> bytes:
    """ECHO."""
    return word


def select(_: Session, word: bytes) -> object:
    """SELECT."""
    keys.database(word)
    return OK


def quit_(session: Session, *_: bytes) -> object:
    """QUIT."""
    session.is_leaving = True
    return OK


def reset(session: Session) -> object:
    """RESET."""
    session.end_transaction()
    session.protocol = 2
    session.is_authenticated = session.service.password is None
    session.labels.pop("name", None)
    return status("RESET")


def auth(session: Session, *given: bytes) -> object:
    """AUTH. The only user is "default"."""
    if len(given) > 2:
        raise Refusal(words.SYNTAX)
    if len(given) == 1 and session.service.password is None:
        raise Refusal(
            "ERR AUTH <password> called without any password configured for the default user. "
            "Are you sure your configuration is correct?"
        )
    if not session.service.admits(given[-1]) or given[:-1] not in ((), (b"default",)):
        raise Refusal("WRONGPASS invalid username-password pair or user is disabled.")
    session.is_authenticated = True
    return OK


def _label(word: bytes) -> str:
    if len(word) > MAX_LABEL_BYTES or not re.fullmatch(rb"[!-~]*", word):
        raise Refusal(
            "ERR Client names cannot contain spaces, newlines or special characters, or take "
            f"over {MAX_LABEL_BYTES} bytes."
        )
    return word.decode()


def hello(session: Session, *given: bytes) -> object:
    """HELLO."""
    complaint = "ERR Protocol version is not an integer or out of range"
    protocol = words.integer(given[0], complaint) if given else session.protocol
    if protocol not in (2, 3):
        raise Refusal("NOPROTO unsupported protocol version")
    named = words.options(given[1:], auth=(bytes, bytes), setname=_label)
    if "auth" in named:
        auth(session, *named["auth"])
    if not session.is_authenticated:
        raise Refusal("NOAUTH HELLO must be called with the client already authenticated, or AUTH")
    if "setname" in named:
        session.labels["name"] = named["setname"]
    session.protocol = protocol
    return {
        "server": "spillcache",
        "version": VALKEY_VERSION,
        "proto": protocol,
        "id": session.id,
        "mode": "standalone",
        "role": "master",
        "modules": [],
    }


def client_id(session: Session) -> int:
    """CLIENT ID."""
    return session.id


def getname(session: Session) -> str | None:
    """CLIENT GETNAME."""
    return session.labels.get("name") or None


def setname(session: Session, word: bytes) -> object:
    """CLIENT SETNAME."""
    session.labels["name"] = _label(word)
    return OK


def setinfo(session: Session, name: bytes, word: bytes) -> object:
    """CLIENT SETINFO."""
    session.labels[words.choice(name, "LIB-NAME", "LIB-VER").lower()] = _label(word)
    return OK


def _described(session: Session) -> bytes:
    fields = {
        "id": session.id,
        "addr": session.address,
        **{name: session.labels.get(name, "") for name in ("name", "lib-name", "lib-ver")},
        "age": int(time.monotonic() - session.started),
        "db": 0,
        "multi": -1 if session.queue is None else len(session.queue.commands),
        "watch": len(session.watch.keys),
        "user": "default",
        "resp": session.protocol,
        **dict.fromkeys(_UNCOUNTED.split(), 0),
    }
    return " ".join(f"{name}={value}" for name, value in fields.items()).encode() + b"\n"


def client_info(session: Session) -> Text:
    """CLIENT INFO."""
    return Text(_described(session))


def client_list(session: Session, *given: bytes) -> Text:
    """CLIENT LIST, for this worker's clients."""
    words.options(given)
    return Text(b"".join(map(_described, sorted(session.neighbours, key=lambda it: it.id))))
