"""MULTI, EXEC and WATCH."""

from spillcache.encodings.errors import Timeout
from spillcache.tools.server.commands.direct import Pop
from spillcache.tools.server.errors import refusal_for
from spillcache.tools.server.forms import name_of
from spillcache.tools.server.limits import MAX_WATCHED, MAX_WORDS
from spillcache.tools.server.replies import Output
from spillcache.tools.server.session import Command, Queue, Session
from spillcache.tools.server.shapes import NO_ARRAY, OK, Refusal, ReplyTooLarge, Verbatim, status

_QUEUED = status("QUEUED")


def multi(session: Session) -> object:
    """MULTI."""
    session.queue = Queue()
    return OK


def enqueue(session: Session, queue: Queue, command: Command, given: list[bytes]) -> object:
    """Keep a command for EXEC. All together are held to the limits of one request."""
    if "no_multi" in command.flags:
        raise Refusal(f"ERR Command '{command.name}' not allowed inside a transaction")
    queue.word_count += len(given) + 1
    queue.size_bytes += sum(map(len, given))
    max_request = session.service.limits.max_request
    if queue.word_count > MAX_WORDS or queue.size_bytes > max_request:
        raise Refusal(f"ERR a transaction may take {MAX_WORDS} words and {max_request} bytes")
    queue.commands.append((command, given))
    return _QUEUED


def discard(session: Session) -> object:
    """DISCARD."""
    if session.queue is None:
        raise Refusal("ERR DISCARD without MULTI")
    session.end_transaction()
    return OK


def watch(session: Session, *keys: bytes) -> object:
    """WATCH."""
    watched, max_request = session.watch, session.service.limits.max_request
    new = list({session.cache._key(name_of(key)) for key in keys} - watched.keys.keys())
    if (
        len(watched.keys) + len(new) > MAX_WATCHED
        or watched.size_bytes + sum(map(len, new)) > max_request
    ):
        raise Refusal(f"ERR a client may watch {MAX_WATCHED} keys, of {max_request} bytes in all")
    session.lookout.add(watched, new)
    return OK


def unwatch(session: Session) -> object:
    """UNWATCH. If it was queued it leaves that to EXEC, which may have to be run again."""
    if session.queue is None:
        session.lookout.clear(session.watch)
    return OK


def exec_(session: Session) -> object:
    """EXEC. If it fails, nothing has changed, and after a Timeout it can be run again."""
    if session.queue is None:
        raise Refusal("ERR EXEC without MULTI")
    try:
        reply = _committed(session, session.queue)
    except Timeout:
        raise
    except Exception as error:
        reply = refusal_for(error)
    session.end_transaction()
    return reply


def _committed(session: Session, queue: Queue) -> object:
    if queue.is_spoiled:
        raise Refusal("EXECABORT Transaction discarded because of previous errors.")
    with session.cache.transact():
        return _replies(session, queue) if session.lookout.holds(session.watch) else NO_ARRAY


def _replies(session: Session, queue: Queue) -> Verbatim:
    """Each reply is written as it comes, so that they cannot pile up beyond the limit."""
    output, limit = Output(), session.service.limits.max_reply
    output.add(Verbatim(b"*%d\r\n" % len(queue.commands)), session.protocol)
    for command, given in queue.commands:
        try:
            reply = session.run(command, given)
            if isinstance(pop := reply, Pop) and (reply := pop.attempt()) is None:
                reply = pop.nothing
        except (Timeout, ReplyTooLarge):
            raise
        except Exception as error:
            reply = refusal_for(error)
        if output.size >= limit:
            raise ReplyTooLarge
        output.add(reply, session.protocol, limit - output.size)
    return Verbatim(output.take())
