"""The package's checks of arguments, under the vendor's names."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from llm_datadist import _checks

_Value = TypeVar("_Value")

check_uint8, check_uint16, check_uint32 = _checks.uint8, _checks.uint16, _checks.uint32
check_uint64, check_int32, check_int64 = _checks.uint64, _checks.int32, _checks.int64


def _for_each(check: Callable[[str, Any], int]) -> Callable[[str, Iterable[Any]], list[int]]:
    return lambda arg_name, arg_value: [check(arg_name, each) for each in arg_value]


check_list_int32, check_list_int64, check_list_uint64 = map(
    _for_each, (check_int32, check_int64, check_uint64))


def check_inner(arg_name: str, arg_value: Any, inner_class: type) -> None:
    for each in arg_value:
        _checks.one_of(f"each of {arg_name}", each, inner_class)


def check_isinstance(arg_name: str, arg_value: _Value, classes: type | list[type],
                     inner_class: type | None = None, extra_fmt: str = "",
                     allow_none: bool = True) -> _Value:
    if arg_value is not None or not allow_none:
        _checks.one_of(extra_fmt + arg_name, arg_value,
                       *classes if isinstance(classes, list) else [classes])
        if inner_class is not None:
            check_inner(arg_name, arg_value, inner_class)
    return arg_value


def check_dict(arg_name: str, arg_value: Mapping[Any, Any], k_class: type, v_class: type,
               v_inner_class: type | None = None) -> None:
    check_inner(f"the keys of {arg_name}", arg_value, k_class)
    for value in arg_value.values():
        check_isinstance(f"a value of {arg_name}", value, v_class, v_inner_class, allow_none=False)


def check_positive_or_set_default(arg_name: str, arg_value: int | None, default: int = -1) -> int:
    if arg_value is None:
        return default
    if check_int64(arg_name, arg_value) < 0:
        raise ValueError(f"{arg_name} is {arg_value}; it must be 0 or more")
    return arg_value
