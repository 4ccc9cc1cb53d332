from asyncio import Transport

from spillcache.core.handle import Handle
from spillcache.tools.server.replies import Output
from spillcache.tools.server.requests import Parser

class Pipeline:
    transport: Transport
    protocol: int
    is_direct: bool
    is_held: bool
    is_congested: bool
    is_regulated: bool
    def __init__(self, handle: Handle, parser: Parser, output: Output, max_reply: int) -> None: ...
    def data_received(self, data: bytes) -> None: ...
    def advance(self) -> None: ...
    def flush(self) -> None: ...
    @property
    def parser(self) -> Parser: ...
    @property
    def output(self) -> Output: ...
