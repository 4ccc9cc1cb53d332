from tests.cache.machine import Machine, run

MUST_HAPPEN = {
    "value in flash",
    "hash in flash",
    "index growth",
    "index shrinking",
    "hash: listpack to hashtable",
    "hash: hashtable to listpack",
    "heap compaction",
    "flash compaction",
    "snapshot",
    "eviction by ram_limit",
    "eviction by flash_limit",
    "eviction by max_entries",
    "CacheFull",
    "ValueTooLarge",
    "expiry",
    "commit",
    "abort",
    "nested commit",
    "nested abort",
    "reopening",
    "backup",
}


def test_a_tiny_cache_does_what_a_dict_does_but_for_counted_evictions():
    seen = run(Machine, examples=100)
    assert not MUST_HAPPEN - seen.keys(), seen
