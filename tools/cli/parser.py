"""The subcommands and their arguments, as data for argparse."""

import math
import re
from argparse import ArgumentParser, ArgumentTypeError, RawDescriptionHelpFormatter
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

from spillcache import __version__
from spillcache.encodings.kinds import TYPES
from spillcache.settings import Options, parse_size
from spillcache.tools.cli.exit_status import Failure

Argument = tuple[tuple[str, ...], dict[str, Any]]


class Subcommand(NamedTuple):
    """A subcommand's help and arguments. Its code is the module of its name in commands/."""

    summary: str
    arguments: list[Argument]
    examples: list[str]
    """For each example in the help, the arguments after the directory."""


def _argument(*flags: str, **details: Any) -> Argument:
    return flags, details


def _switch(*flags: str, help: str) -> Argument:
    return _argument(*flags, action="store_true", help=help)


def _positive(cls: type, most: float) -> Callable[[str], Any]:
    def convert(text: str) -> Any:
        try:
            number = cls(text)
        except ValueError:
            number = math.nan
        if not 0 < number <= most:
            kind = "a whole number" if cls is int else "a number"
            raise ArgumentTypeError(f"give {kind} above 0 and up to {most:,}, not {text!r}")
        return number

    return convert


def _not_empty(text: str) -> str:
    if not text:
        raise ArgumentTypeError("give at least one character")
    return text


def _port(text: str) -> int:
    return 0 if text == "0" else int(_positive(int, 65535)(text))


def _mode(text: str) -> int:
    if not re.fullmatch("0?[0-7]{3}", text):
        raise ArgumentTypeError(f"give three octal digits, such as 660, not {text!r}")
    return int(text, 8)


def _size(text: str) -> int:
    size = parse_size(text)
    if size is None or not 1 << 10 <= size <= 1 << 40:
        raise ArgumentTypeError(f"give a size from 1KiB to 1TiB, such as 64MiB, not {text!r}")
    return size


_COUNT, _NUMBER = _positive(int, 10**12), _positive(float, 10**6)


def _limit(default: int | None) -> Argument:
    text = "show at most N" + (f" (default: {default})" if default else "")
    return _argument("-n", "--limit", type=_COUNT, default=default, metavar="N", help=text)


_NAMING = [
    _argument("--namespace", action="append", metavar="NAME", help="repeat it for a nested one"),
    _switch(
        "-l",
        "--literal",
        help="keys, tags and namespaces are Python literals: 7, b'x', ('user', 7), UUID('...')",
    ),
]
_FILTERS = [
    _argument("match", nargs="?", metavar="PATTERN", help="a shell pattern, such as 'user:*'"),
    _argument("--match", dest="pattern", metavar="PATTERN", help="the same, as an option"),
    _argument("--type", choices=TYPES, help="only keys that hold this"),
    _argument("--tier", choices=("ram", "flash"), help="flash: keys with anything there"),
    _argument("--tag", help="only keys with this tag"),
    *_NAMING,
]
_SET = _argument(
    "--set", action="append", metavar="NAME=VALUE", help="a setting of the cache; may be repeated"
)

COMMANDS = {
    "info": Subcommand("settings, keys, room, hit rate and who is attached", [], ["", "--json"]),
    "keys": Subcommand(
        "list keys",
        [*_FILTERS, _switch("--expired", help="the expired keys instead"), _limit(None)],
        ["'user:*'", "--type hash --tier flash --json", "--namespace shop --tag prices"],
    ),
    "get": Subcommand(
        "one key's value, and how it is stored",
        [
            _argument("key"),
            *_NAMING,
            _switch("--raw", help="only the value's bytes"),
            _switch("--session", help="the key is the value of a session's cookie"),
        ],
        ["user:1", "--literal \"('page', 7)\"", "logo --raw > logo.png", "--session COOKIE_VALUE"],
    ),
    "top": Subcommand(
        "the largest keys",
        [
            *_FILTERS,
            _argument("--by", choices=("total", "ram", "flash"), default="total", help="the size"),
            _limit(20),
        ],
        ["", "--by ram -n 5"],
    ),
    "usage": Subcommand(
        "live, expired and never-expiring bytes, by prefix, tag, namespace or memoized function",
        [
            _argument("--by", choices=("prefix", "tag", "namespace", "function"), default="prefix"),
            _argument("--separator", type=_not_empty, default=":", help="ends a prefix (:)"),
            _argument("--depth", type=_COUNT, default=1, help="separators in a prefix (1)"),
            _limit(50),
        ],
        ["", "--by function", "--separator / --depth 2"],
    ),
    "encodings": Subcommand(
        "collections near a threshold, and what other thresholds would cost",
        [
            *_FILTERS,
            _argument(
                "--with",
                dest="changes",
                action="append",
                metavar="NAME=VALUE",
                help="predict RAM and flash with this threshold or inline_limit; may be repeated",
            ),
            _argument(
                "--margin", type=_NUMBER, default=25, metavar="PERCENT", help="how near (25)"
            ),
            _limit(20),
        ],
        ["", "--with hash_max_listpack_entries=1024 --with inline_limit=1KiB"],
    ),
    "segments": Subcommand("live and dead bytes in the flash log's files", [], [""]),
    "watch": Subcommand(
        "hits, misses, evictions and writes a second",
        [
            _argument("--interval", type=_NUMBER, default=1.0, metavar="SECONDS", help="(1)"),
            _argument("--count", type=_COUNT, metavar="N", help="stop after N lines"),
        ],
        ["", "--interval 10 --count 6 --json"],
    ),
    "report": Subcommand(
        "one HTML page of charts",
        [_argument("-o", "--output", metavar="FILE", help="in place of standard output")],
        ["-o report.html"],
    ),
    "verify": Subcommand(
        "check every checksum and cross-reference",
        [_switch("--ram", help="also compare a live RAM tier with the files; writers wait")],
        ["", "--json"],
    ),
    "export": Subcommand(
        "write keys to standard output as JSON Lines",
        _FILTERS,
        ["> all.jsonl", "'user:*' | gzip > users.jsonl.gz"],
    ),
    "backup": Subcommand(
        "copy the cache as it is at one instant, while writers go on",
        [_argument("target", help="a directory that holds no cache yet")],
        ["/mnt/backup/shop"],
    ),
    "import": Subcommand(
        'store JSON Lines: an export, or lines such as {"key": "a", "value": 1}',
        [
            _argument("file", help="or - for standard input"),
            _argument("--encoding", help="if the file is not UTF-8, UTF-16 or UTF-32"),
            _SET,
        ],
        ["all.jsonl", "all.jsonl --set ram_limit=1GiB --set flash_limit=50GiB"],
    ),
    "delete": Subcommand(
        "remove keys",
        [
            _argument("keys", nargs="*", metavar="KEY"),
            _argument(
                "--match",
                dest="pattern",
                metavar="PATTERN",
                help="remove what `keys` lists for this pattern",
            ),
            _argument("--tag", help="remove the keys with this tag"),
            _argument("--function", help="remove this memoized function's results"),
            *_NAMING,
        ],
        ["user:1 user:2", "--match 'features:*'", "--tag prices"],
    ),
    "clear": Subcommand(
        "remove every key",
        [_switch("-y", "--yes", help="do not ask"), *_NAMING],
        ["", "--namespace shop --yes"],
    ),
    "configure": Subcommand(
        "change stored settings, for all processes",
        [_argument("settings", nargs="*", metavar="NAME=VALUE")],
        ["ram_limit=1GiB eviction=lru", "max_entries=none"],
    ),
    "repair": Subcommand(
        "drop what is damaged, and save the rest",
        [_switch("--dry-run", help="say what would be dropped, and change nothing")],
        ["--dry-run", ""],
    ),
    "compact": Subcommand("give back the room of dead values", [], [""]),
    "serve": Subcommand(
        "serve the cache over the Valkey protocol; it is created if need be",
        [
            _argument("--port", type=_port, metavar="N", help="the TCP port (6379); 0 picks one"),
            _argument(
                "--bind",
                action="append",
                type=_not_empty,
                metavar="HOST",
                help="an address (127.0.0.1); may be repeated. Any but loopback needs a password",
            ),
            _argument(
                "--unix-socket",
                type=_not_empty,
                metavar="PATH",
                help="listen here, and on TCP only if --port or --bind is given too",
            ),
            _argument(
                "--unix-socket-mode",
                type=_mode,
                default=0o600,
                metavar="MODE",
                help="its permissions (600)",
            ),
            _argument(
                "--workers",
                type=_positive(int, 256),
                default=1,
                metavar="N",
                help="processes that run commands (1)",
            ),
            _argument(
                "--password-file",
                metavar="FILE",
                help="its first line is the password; or set SPILLCACHE_PASSWORD",
            ),
            _argument("--password", help="which other users can see in the list of processes"),
            _argument(
                "--max-clients",
                type=_COUNT,
                default=10_000,
                metavar="N",
                help="connections at once, over all workers (10000)",
            ),
            _argument(
                "--max-request",
                type=_size,
                default="128MiB",
                metavar="SIZE",
                help="of a request, or of all that MULTI queues (128MiB)",
            ),
            _argument(
                "--max-reply",
                type=_size,
                default="256MiB",
                metavar="SIZE",
                help="of the reply to a read or to EXEC (256MiB)",
            ),
            _argument(
                "--max-unsent",
                type=_size,
                default="256MiB",
                metavar="SIZE",
                help="of all that is held for clients that are slow to read (256MiB)",
            ),
            _argument(
                "--max-script-time",
                type=_NUMBER,
                default=5,
                metavar="SECONDS",
                help="after which a script is stopped and undone (5)",
            ),
            _argument(
                "--max-script-memory",
                type=_size,
                default="256MiB",
                metavar="SIZE",
                help="of a script's values, and as much for its changes (256MiB)",
            ),
            _SET,
        ],
        [
            "--port 6379 --workers 4",
            "--unix-socket /run/shop/cache.sock --set ram_limit=1GiB",
            "--bind 0.0.0.0 --password-file /etc/shop/cache-password",
        ],
    ),
    "migrate": Subcommand(
        "copy a cache to or from a server, or diskcache's directory into a cache",
        [
            _argument("target", help="a URL, or a directory, which is created if need be"),
            _switch("--allow-pickle", help="load diskcache's pickles, which can run any code"),
            _SET,
        ],
        ["valkey://cache.internal:6379", "/var/cache/shop-new --allow-pickle --set ram_limit=1GiB"],
    ),
}

_EPILOG = """\
examples:
  spillcache info /var/cache/shop
  spillcache usage /var/cache/shop --by prefix
  spillcache get /var/cache/shop user:1
  spillcache verify /var/cache/shop

The commands from info to backup change nothing, and are safe on a live cache.
`spillcache COMMAND --help` has each one's options and examples.

exit status: 0 fine, 1 key missing, 2 wrong usage or not a cache, 3 damage found"""


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        message = re.sub(r"\S*://\S*", "(a URL)", message)  # which may hold a password
        raise Failure(f"{message}; see `{self.prog} --help`")


def main_parser() -> ArgumentParser:
    """The parser for a command line that does not start with a subcommand, such as --help."""
    parser = _Parser(
        prog="spillcache",
        description="Inspect, verify and mend a cache, whether or not it is in use.",
        epilog=_EPILOG,
        formatter_class=RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"spillcache {__version__}")
    choices = parser.add_subparsers(title="commands", metavar="COMMAND DIRECTORY", required=True)
    for name, command in COMMANDS.items():
        choices.add_parser(name, help=command.summary)
    return parser


def command_parser(name: str) -> ArgumentParser:
    """The parser for one subcommand's arguments."""
    command = COMMANDS[name]
    examples = (f"  spillcache {name} /var/cache/shop {it}".rstrip() for it in command.examples)
    parser = _Parser(
        prog=f"spillcache {name}",
        description=command.summary,
        epilog="\n".join(["examples:", *examples]),
        formatter_class=RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("directory", help="the cache's directory")
    for flags, details in command.arguments:
        parser.add_argument(*flags, **details)
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument(
        "--timeout",
        type=_NUMBER,
        default=Options.timeout,
        metavar="SECONDS",
        help="how long to wait for another process (10)",
    )
    return parser
