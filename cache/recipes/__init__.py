"""Memoizing, single flight, locks and rate limits, for any cache that is a `Backend`."""
