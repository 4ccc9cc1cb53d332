from spillcache.tiers.file import File
from spillcache.tiers.writer import Writer

def intact_bytes(writer: Writer, file: File, number: int, timeout: float) -> int: ...
