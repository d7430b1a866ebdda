"""Checks of arguments. Each takes the argument's name, and returns the value that passed."""

import operator
from array import array
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from llm_datadist.status import LLMException, LLMStatusCode, _failure

_Value = TypeVar("_Value")

UINT64_MAX = 2**64 - 1


def invalid(cause: str) -> LLMException:
    return _failure(LLMStatusCode.LLM_PARAM_INVALID, cause)


def one_of(name: str, value: _Value, *kinds: type) -> _Value:
    if isinstance(value, kinds):
        return value
    expected = " or ".join(kind.__name__ for kind in kinds)
    raise TypeError(f"{name} must be {expected}, not {type(value).__name__}")


def of_type(*kinds: type) -> Callable[[str, _Value], _Value]:
    return lambda name, value: one_of(name, value, *kinds)


def optional(check: Callable[[str, Any], _Value]) -> Callable[[str, Any], _Value | None]:
    return lambda name, value: None if value is None else check(name, value)


def integer(name: str, value: Any) -> int:
    """NumPy's integers pass too."""
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be int, not {type(value).__name__}") from None


def _c_type(least: int, most: int) -> Callable[[str, Any], int]:
    def check(name: str, value: Any) -> int:
        number = integer(name, value)
        if not least <= number <= most:
            raise ValueError(f"{name} is {number}; it must be from {least} to {most}")
        return number
    return check


uint8 = _c_type(0, 2**8 - 1)
uint16 = _c_type(0, 2**16 - 1)
uint32 = _c_type(0, 2**32 - 1)
uint64 = _c_type(0, UINT64_MAX)
int32 = _c_type(-2**31, 2**31 - 1)
int64 = _c_type(-2**63, 2**63 - 1)


def within(name: str, value: Any, least: int, most: int) -> int:
    number = integer(name, value)
    if not least <= number <= most:
        raise invalid(f"{name} is {number}; it must be from {least} to {most}")
    return number


def numbers(name: str, values: Sequence[int]) -> list[int]:
    """A copy of a list of uint64."""
    one_of(name, values, list, tuple, range)
    try:
        # Block lists are long, and this checks them at the speed of C.
        return array("Q", values).tolist()
    except (OverflowError, TypeError):
        return [uint64(f"{name}[{i}]", value) for i, value in enumerate(values)]


def size_or_all(name: str, value: Any) -> int | None:
    """None for -1."""
    size = int64(name, value)
    if size <= 0 and size != -1:
        raise invalid(f"{name} is {size}; it must be positive or -1")
    return None if size == -1 else size


def layer_range(name: str, layers: range) -> range:
    one_of(name, layers, range)
    if layers.step != 1 or not 0 <= layers.start < layers.stop < 2**31:
        raise invalid(f"{name} is {layers}; it must start at 0 or above, have step 1 and hold a "
                      "layer")
    return layers


class Checked(Generic[_Value]):
    """An attribute that checks what is assigned to it. It is in `vars()` once it has been set."""

    def __init__(self, check: Callable[[str, Any], _Value], unset: Any = None) -> None:
        self._check = check
        self._unset = unset

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, instance: object, owner: type | None = None) -> _Value:
        value: Any = self if instance is None else vars(instance).get(self.name, self._unset)
        return value  # type: ignore[no-any-return]

    def __set__(self, instance: object, value: _Value) -> None:
        vars(instance)[self.name] = self._check(self.name, value)
