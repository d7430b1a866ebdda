"""Turns arguments into what the library takes, or says what is wrong with them."""

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any, SupportsIndex, TypeVar

from npulink._errors import InvalidArgumentError

TIMEOUT = 30.0
_LONGEST_MS = 2**32 - 1

Blocks = Iterable[SupportsIndex]
_T = TypeVar("_T")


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


def block_lists(blocks: Blocks | Sequence[Blocks]) -> list[list[int]]:
    """Takes one list of blocks, or a list of such lists."""
    listed: list[Any] = blocks.tolist() if hasattr(blocks, "tolist") else list(blocks)
    is_nested = listed and isinstance(listed[0], Iterable) and getattr(listed[0], "ndim", 1) != 0
    return [numbers("blocks", each) for each in (listed if is_nested else [listed])]


def for_each_cache(name: str, values: list[_T], caches: int) -> list[_T]:
    if len(values) not in (1, caches):
        raise InvalidArgumentError(
            f"{name} needs one entry for all {caches} caches or one for each, not {len(values)}")
    return values * (caches // len(values))


def payload_bytes(payload: bytes) -> bytes:
    if isinstance(payload, (bytes, bytearray, memoryview)):
        return bytes(payload)
    raise TypeError(f"payload must be bytes, not {type(payload).__name__}")


def layer_count(name: str, layers: int | None) -> int | None:
    return None if layers is None else number(name, layers, bits=32)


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
