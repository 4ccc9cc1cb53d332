"""The limit on descriptors is raised where a call needs many, as far as the system allows."""

import resource

from spillcache.tiers.os.open_files import raise_open_file_limit
from tests.kills.processes import run_script


def test_a_backup_works_in_a_process_that_has_nearly_used_up_a_macs_limit(tmp_path):
    script = """
        import os, resource, sys
        from spillcache import Cache

        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 600))
        with Cache(sys.argv[1] + "/cache", flash_limit="64MiB", durability="never") as cache:
            for key in range(40):
                cache[key] = bytes(600_000)  # each in a file of its own
            held = [os.dup(0) for _ in range(225)]
            cache.backup(sys.argv[1] + "/copy")
        with Cache(sys.argv[1] + "/copy", on_damage="raise") as copy:
            assert len(copy) == 40
        assert resource.getrlimit(resource.RLIMIT_NOFILE) == (556, 600)
    """
    run_script(script, str(tmp_path))


def test_the_limit_stops_at_the_hard_one_and_never_falls():
    script = """
        import resource
        from spillcache.tiers.os.open_files import raise_open_file_limit

        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 300))
        assert raise_open_file_limit(1000) == raise_open_file_limit(100) == 300
        assert resource.getrlimit(resource.RLIMIT_NOFILE) == (300, 300)
    """
    run_script(script)


def test_a_ceiling_that_the_hard_limit_does_not_show_is_found(monkeypatch):
    def set_as_a_mac_does(kind, wanted):
        if wanted[0] > 10_240:
            raise ValueError("current limit exceeds maximum limit")
        limits[:] = wanted

    limits = [256, resource.RLIM_INFINITY]
    monkeypatch.setattr(resource, "getrlimit", lambda kind: limits)
    monkeypatch.setattr(resource, "setrlimit", set_as_a_mac_does)
    raise_open_file_limit(100_000)
    assert 8000 < limits[0] <= 10_240
