"""`RemoteCache`: the calls of `Cache`, answered by a server."""
