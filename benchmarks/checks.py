"""Checks on what a store returned. A fast wrong answer must not become a figure."""

import reprlib


class CheckFailed(Exception):
    """A store lost or changed a value, or the conditions of a measurement did not hold."""


def missed(key: object) -> CheckFailed:
    return CheckFailed(f"{key!r} was stored, but a get missed it")


def expect(what: str, found: object, expected: object) -> None:
    if found != expected:
        raise CheckFailed(f"{what} is {reprlib.repr(found)}, not {reprlib.repr(expected)}")
