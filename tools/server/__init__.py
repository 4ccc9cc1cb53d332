"""`spillcache serve`: the cache over the Valkey protocol."""
