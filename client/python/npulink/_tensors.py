"""Tensors of npulink's own, and those that it borrows by the buffer protocol or DLPack."""

import math
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from npulink import _core
from npulink._arguments import number, numbers
from npulink._errors import InvalidArgumentError, ResourceExhaustedError

# DLPack's codes for types and devices. Ascend's cards are extension devices.
_INT, _UINT, _FLOAT, _BFLOAT = 0, 1, 2, 4
_NARROW_FLOATS = dict(enumerate([
    "float8_e3m4", "float8_e4m3", "float8_e4m3b11fnuz", "float8_e4m3fn", "float8_e4m3fnuz",
    "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu", "float6_e2m3fn", "float6_e3m2fn",
    "float4_e2m1fn"], start=7))
_CPU, _PINNED_HOST, _EXTENSION = 1, 3, 12

_MOST_DIMENSIONS = 32


class ElementType(NamedTuple):
    bytes: int
    format: str
    code: int


class Loan(NamedTuple):
    """Another library's tensor, which stays in place while this lives."""

    address: int
    shape: list[int]
    item_bytes: int
    # The buffer protocol gives a format, and DLPack a code.
    format: str
    type_code: int
    writable: bool
    # These are in bytes. There are none if the tensor is dense in row-major order.
    strides: list[int]
    keeper: object


# Where a protocol lacks the type, it shows unsigned integers of that size.
ELEMENT_TYPES = {
    "int8": ElementType(1, "b", _INT), "uint8": ElementType(1, "B", _UINT),
    "int16": ElementType(2, "h", _INT), "uint16": ElementType(2, "H", _UINT),
    "int32": ElementType(4, "i", _INT), "uint32": ElementType(4, "I", _UINT),
    "int64": ElementType(8, "l", _INT), "uint64": ElementType(8, "L", _UINT),
    "float16": ElementType(2, "e", _FLOAT), "bfloat16": ElementType(2, "H", _BFLOAT),
    "float32": ElementType(4, "f", _FLOAT), "float64": ElementType(8, "d", _FLOAT),
    "float8_e4m3fn": ElementType(1, "B", _UINT), "float8_e5m2": ElementType(1, "B", _UINT),
}


def type_name(dtype: object) -> str:
    """Of a name, a NumPy type or dtype, or a torch dtype."""
    name = str(getattr(dtype, "__name__", dtype))
    return _core.canonical_element_type(name) if name.isascii() else name


class Tensor(_core.Memory):
    """Host memory that the daemon moves with no staging copy. Endpoint.allocate makes one.

    numpy.asarray and torch.from_dlpack give views of it. It is freed when it, its views and its
    registrations are all gone.
    """

    def __init__(self, session: _core.Session, shape: Iterable[int], dtype: object) -> None:
        self._shape = tuple(numbers("shape", shape))
        self._dtype = type_name(dtype)
        if self._dtype not in ELEMENT_TYPES:
            raise InvalidArgumentError(
                f"cannot allocate {self._dtype!r}; the types are {', '.join(ELEMENT_TYPES)}")
        if not 0 < len(self._shape) <= _MOST_DIMENSIONS:
            raise InvalidArgumentError(
                f"shape must have 1 to {_MOST_DIMENSIONS} dimensions, not {len(self._shape)}")
        element = ELEMENT_TYPES[self._dtype]
        size = element.bytes
        for extent in self._shape:
            size *= number("each of shape", extent, least=1)
        if size >> 63:
            raise ResourceExhaustedError(f"cannot allocate {size} bytes: no host has that many")
        super().__init__(session, size, self._shape, element.format, element.code,
                         element.bytes * 8)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> str:
        return self._dtype

    def __dlpack__(self, *, stream: object = None, max_version: object = None) -> Any:
        return self._capsule()

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CPU, 0

    def __repr__(self) -> str:
        return f"<npulink.Tensor {self._shape} {self._dtype}>"


def is_tensor(candidate: object) -> bool:
    return _core.has_buffer(candidate) or hasattr(candidate, "__dlpack__")


def borrow(name: str, tensor: Any) -> Loan:
    """Refuses a tensor whose memory transfers cannot use in place."""
    if not is_tensor(tensor):
        raise TypeError(f"{name} is a {type(tensor).__name__}, which has neither the buffer "
                        "protocol nor DLPack")
    try:
        if _core.has_buffer(tensor):
            loan = _core.borrow_buffer(tensor)
        elif getattr(getattr(tensor, "device", None), "type", None) == "npu":
            loan = _borrow_from_torch_npu(tensor)
        elif tensor.__dlpack_device__()[0] in (_CPU, _PINNED_HOST, _EXTENSION):
            loan = _core.borrow_capsule(tensor.__dlpack__())
        else:
            raise BufferError("it is neither in host memory nor on an Ascend card")
    except (BufferError, RuntimeError, ValueError) as error:
        raise InvalidArgumentError(f"{name} cannot be shared: {error}") from error

    if not loan.shape or 0 in loan.shape:
        raise InvalidArgumentError(f"{name} has the shape {tuple(loan.shape)}, so it has no blocks")
    if not loan.writable:
        raise InvalidArgumentError(f"{name} is read-only; register the writable tensor that owns "
                                   "its memory, or make it writable where it is created")
    # A structure's field names stand between colons.
    if "O" in re.sub(":[^:]*:", "", loan.format):
        raise InvalidArgumentError(f"{name} holds Python objects, which cannot be moved as bytes")
    return loan


def _borrow_from_torch_npu(tensor: Any) -> Loan:
    """Its tensors have DLPack's methods, which raise."""
    size = tensor.element_size()
    # The storage keeps the memory even if the tensor is given another.
    return Loan(tensor.data_ptr(), list(tensor.shape), size, "",
                _UINT if type_name(tensor.dtype).startswith("uint") else _INT, True,
                [stride * size for stride in tensor.stride()], tensor.untyped_storage())


def check_blocks(name: str, loan: Loan) -> None:
    if not _has_dense_blocks(loan) or block_stride(loan) < block_bytes(loan):
        raise InvalidArgumentError(
            f"the blocks of {name} are not contiguous in row-major order, or overlap; name its "
            "axes with KvAxes, or register the tensor that it is a view of")


def block_bytes(loan: Loan) -> int:
    return math.prod(loan.shape[1:]) * loan.item_bytes


def block_stride(loan: Loan) -> int:
    return loan.strides[0] if loan.strides and loan.shape[0] > 1 else block_bytes(loan)


def _has_dense_blocks(loan: Loan) -> bool:
    return all(extent == 1 or stride == math.prod(loan.shape[axis + 1:]) * loan.item_bytes
               for axis, (extent, stride) in enumerate(zip(loan.shape, loan.strides)) if axis > 0)


def element_type(tensor: object, loan: Loan) -> str:
    unsigned = loan.format.isupper() if loan.format else loan.type_code == _UINT
    return float_type(tensor, loan) or f"{'u' if unsigned else ''}int{loan.item_bytes * 8}"


def float_type(tensor: object, loan: Loan) -> str | None:
    """None for integers, which often stand in for a type that their library lacks."""
    # The protocols lack some types that a tensor's own library has.
    named = type_name(getattr(tensor, "dtype", ""))
    if named.startswith(("float", "bfloat")):
        return named
    if loan.type_code in _NARROW_FLOATS:
        return _NARROW_FLOATS[loan.type_code]
    if loan.format in (">e", ">f", ">d", "!e", "!f", "!d"):
        return f"big-endian float{loan.item_bytes * 8}"
    if loan.type_code == _BFLOAT:
        return "bfloat16"
    if loan.type_code == _FLOAT or loan.format.lstrip("@=<") in ("e", "f", "d"):
        return f"float{loan.item_bytes * 8}"
    return None
