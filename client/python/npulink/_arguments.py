"""Turns arguments into what the library takes, or says what is wrong with them."""

import math
import operator
from collections.abc import Iterable
from typing import SupportsIndex

from npulink._errors import InvalidArgumentError

_LONGEST_MS = 2**32 - 1


def number(name: str, value: SupportsIndex, bits: int = 64, least: int = 0) -> int:
    try:
        result = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}") from None
    if result < least or result >> bits:
        raise InvalidArgumentError(f"{name} must be from {least} to 2**{bits} - 1, not {result}")
    return result


def numbers(name: str, values: Iterable[SupportsIndex]) -> list[int]:
    # Arrays and tensors are slow to iterate.
    listed = values.tolist() if hasattr(values, "tolist") else values
    try:
        result = list(map(operator.index, listed))
    except TypeError as error:
        raise TypeError(f"{name} must be a list of integers: {error}") from None
    for extreme in min(result, default=0), max(result, default=0):
        number(f"each of {name}", extreme)
    return result


def milliseconds(name: str, seconds: float) -> int:
    try:
        valid = seconds >= 0
    except TypeError:
        raise TypeError(f"{name} must be seconds, not {type(seconds).__name__}") from None
    if not valid:
        raise InvalidArgumentError(f"{name} must be 0 or more seconds, not {seconds}")
    return math.ceil(min(seconds * 1000, _LONGEST_MS))


def text(name: str, value: str) -> bytes:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a str, not {type(value).__name__}")
    return value.encode(errors="surrogatepass")
