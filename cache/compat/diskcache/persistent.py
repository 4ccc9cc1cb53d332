"""`Deque` and `Index`, under the module name that diskcache gives them."""

from spillcache.compat.diskcache.deque import Deque
from spillcache.compat.diskcache.index import Index

__all__ = ["Deque", "Index"]
