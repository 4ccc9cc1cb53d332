"""What differs between systems about sockets."""

import errno
import select
import socket

# For a peer that has shut down just its sending half, Linux sets POLLRDHUP and macOS POLLHUP.
_HUNG_UP = getattr(select, "POLLRDHUP", select.POLLHUP)


def has_hung_up(descriptor: int) -> bool:
    """Whether the peer has closed the connection. This neither waits nor reads."""
    poll = select.poll()
    poll.register(descriptor, _HUNG_UP)
    return bool(poll.poll(0))


def datagram_pair(largest: int) -> tuple[socket.socket, socket.socket]:
    """A receiving and a sending end that never block, for datagrams of up to `largest` bytes."""
    receiver, sender = socket.socketpair(type=socket.SOCK_DGRAM)
    for end, option in ((receiver, socket.SO_RCVBUF), (sender, socket.SO_SNDBUF)):
        end.setblocking(False)
        if end.getsockopt(socket.SOL_SOCKET, option) < 6 * largest:  # macOS starts at 2 KiB
            end.setsockopt(socket.SOL_SOCKET, option, 6 * largest)
    return receiver, sender


def try_send(sender: socket.socket, datagram: bytes) -> bool:
    """False if the receiver has no room. Only on Linux does `select` tell when it has again."""
    try:
        sender.send(datagram)
    except OSError as error:
        if error.errno in (errno.EAGAIN, errno.ENOBUFS):
            return False
        raise
    return True
