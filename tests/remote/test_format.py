"""The bytes on the server are a released format."""

from tests.remote.servers import with_own_prefix


def test_a_value_goes_there_and_back(url, open_location):
    cache = open_location(url)
    assert all(cache.set(number, [number], tag="t") for number in range(20))
    assert cache.get_many([1, 2.0, 19, 20]) == {1: [1], 2: [2], 19: [19]}
    assert cache.delete(True)
    assert cache.get(1, "gone") == "gone"


def test_plain_values_have_the_specified_bytes(shared_server, open_location):
    url = with_own_prefix(shared_server.url)
    cache, prefix = open_location(url), url.rpartition("=")[2].encode() + b":1:"
    cache.set("a", "text")
    cache.namespace("n").set(1, 128, tag="t")
    assert shared_server.client.get(prefix + b"a") == b"\x01text"
    assert shared_server.client.get(prefix + b"\xfa\x01n\xf6\x01") == b"\x82\x01\x00t\x80\x00"
