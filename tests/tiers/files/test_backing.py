"""The address space that a region takes, under `ulimit -v`."""

import pytest

from spillcache import Settings
from spillcache.compat import diskcache
from spillcache.tiers.ram import region
from tests.peers import PeerError, with_address_space
from tests.systems import IS_FREE_THREADED, needs_linux

pytestmark = needs_linux

GIB = 1 << 30


def has_room(peer, size):
    return peer(f"len(__import__('mmap').mmap(-1, {size}))") == size


def test_a_region_takes_what_the_docs_say():
    assert 400 << 20 < region.size_for(Settings.ram_limit) < 410 << 20


@pytest.mark.skipif(IS_FREE_THREADED, reason="a free-threaded Python takes 1 GiB by itself")
@pytest.mark.parametrize("are_live", [False, True], ids=["alone", "beside-an-unlimited-process"])
def test_two_default_caches_leave_most_of_two_gib(open_cache, start_peer, tmp_path, are_live):
    peer = start_peer(*with_address_space(2 * GIB))
    for name in ("first", "second"):
        if are_live:
            open_cache(name)
        peer(f"{name} = spillcache.Cache({str(tmp_path / name)!r}); {name}['key'] = 1")
        assert open_cache(name)["key"] == 1
        assert peer(f"{name}.settings.ram_limit") == Settings.ram_limit
    assert has_room(peer, GIB)


def test_a_forked_child_and_a_read_only_handle_take_no_more(start_peer, tmp_path):
    peer = start_peer(*with_address_space(GIB * 3 // 4)).open(tmp_path)
    assert peer("os.waitpid(os.fork() or os._exit(cache.incr('key')), 0)[1] >> 8") == 1
    assert peer("spillcache.Cache(cache.directory, readonly=True)['key']") == 1


def test_indexes_leave_most_of_four_gib_and_keep_what_an_unlimited_process_stored(
    start_peer, tmp_path
):
    diskcache.Index(str(tmp_path / "old"), stored=1).cache.close()
    peer = start_peer(*with_address_space(4 * GIB))
    assert peer(f"len(spillcache.Cache({str(tmp_path / 'old')!r}, readonly=True))")
    peer("from spillcache.compat import diskcache")
    peer(f"new = diskcache.Index({str(tmp_path / 'new')!r}, key=1)")
    peer(f"old = diskcache.Index({str(tmp_path / 'old')!r}, key=2)")
    assert peer("dict(new), dict(old)") == ({"key": 1}, {"stored": 1, "key": 2})
    assert has_room(peer, 2 * GIB)


def test_a_reader_short_of_address_space_still_loads_every_key(open_cache, start_peer):
    with open_cache(ram_limit="64MiB") as cache:
        cache.set_many(dict.fromkeys(range(40_000), bytes(200)))
    peer = start_peer()
    peer("from spillcache.tiers.os import address_space; address_space.limit = lambda: 16 << 20")
    assert peer.open(cache.directory, readonly=True)("len(cache)") == 40_000


@pytest.mark.parametrize("backing", ["auto", "file"])
@pytest.mark.parametrize("is_live", [False, True])
def test_a_limit_that_does_not_fit_is_refused_with_the_remedy(
    open_cache, start_peer, backing, is_live
):
    cache = open_cache(ram_limit="2GiB", ram_backing=backing)
    cache["key"] = 1
    if not is_live:
        cache.close()
    with pytest.raises(PeerError, match=r"needs 3,2.. MiB of address space.*raise `ulimit -v`"):
        start_peer(*with_address_space(2 * GIB)).open(cache.directory)
    assert cache["key"] == 1


def test_a_catalog_that_lacks_address_space_is_not_taken_for_lost(open_cache, start_peer):
    with open_cache() as cache:
        path = cache.directory
    peer = start_peer(*with_address_space(GIB))
    peer("import resource; from spillcache.tiers.files import catalog")
    peer(f"directory = catalog.Directory({path!r}, False, 0o700); record = catalog.read(directory)")
    peer("used = int(open('/proc/self/status').read().partition('VmSize:')[2].split()[0]) << 10")
    peer(f"resource.setrlimit(resource.RLIMIT_AS, (used + (1 << 19), {GIB}))")
    for call in ("read(directory)", "write(directory, record)"):
        with pytest.raises(PeerError, match=r"Errno 12.*raise `ulimit -v`"):
            peer(f"catalog.{call}")
    peer(f"resource.setrlimit(resource.RLIMIT_AS, ({GIB}, {GIB}))")
    assert peer("catalog.read(directory) == record")
