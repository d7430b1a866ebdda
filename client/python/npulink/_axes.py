"""Works out a cache's layout from the shapes and strides of its tensors."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from npulink import _tensors
from npulink._errors import InvalidArgumentError
from npulink._layout import KvLayout

_NAMES = ("layer", "kv", "block", "token", "head", "element")


@dataclasses.dataclass(frozen=True)
class KvAxes:
    """Names the axes of the tensors, such as "kv block token head element", in place of a KvLayout.

    Only "block" must be there, and only "element" may repeat. The other fields are KvLayout's.
    """

    names: str
    _: dataclasses.KW_ONLY
    #: Unless it is given, no head is on two ranks, except an only one.
    kv_heads: int | None = None
    #: Unless it is given, it is the tensors' own.
    element_type: str | None = None
    tp_size: int = 1
    tp_rank: int = 0
    pp_size: int = 1
    pp_rank: int = 0
    first_layer: int = 0
    packing: str = ""

    def __post_init__(self) -> None:
        names = self.names.replace(",", " ").split()
        for name in *names, "block":
            if name not in _NAMES:
                raise InvalidArgumentError(f"an axis is one of {', '.join(_NAMES)}, not {name!r}")
            if name != "element" and names.count(name) != 1:
                raise InvalidArgumentError(f"{self.names!r} must name the axis {name} once")
        object.__setattr__(self, "names", " ".join(names))


class _Axis(NamedTuple):
    name: str
    extent: int
    stride: int


class Part(NamedTuple):
    """One of a cache's tensors: its loan has the blocks, and the tensor is what it was cut from."""

    tensor: Any
    loan: _tensors.Loan


def split(axes: KvAxes, given: Sequence[Any]) -> tuple[KvLayout, list[Part]]:
    """Each of `given` is a tensor, or a tuple of those that share their layers, such as K and V."""
    layers: list[list[Part]] = []
    layouts = set()
    for index, entry in enumerate(given):
        members = []
        for tensor in entry if isinstance(entry, (tuple, list)) else [entry]:
            layout, parts = _split_tensor(axes, f"tensor {index}", tensor)
            layouts.add(layout)
            members.append(parts)
        layers += [sum(layer, []) for layer in zip(*members)]
    if not layers:
        raise InvalidArgumentError("a cache needs at least one tensor")
    if len(layouts) != 1 or len(set(map(len, layers))) != 1:
        raise InvalidArgumentError("the tensors differ in their shapes, strides or types; register "
                                   "each kind as a cache of its own")
    return (dataclasses.replace(layouts.pop(), layers=len(layers),
                                tensors_per_layer=len(layers[0])),
            list(itertools.chain(*layers)))


def _split_tensor(axes: KvAxes, name: str, tensor: Any) -> tuple[KvLayout, list[list[Part]]]:
    """Gives the parts layer by layer, and a layout that does not count them yet."""
    loan = _tensors.borrow(name, tensor)
    names = axes.names.split()
    if len(names) != len(loan.shape):
        raise InvalidArgumentError(
            f"{name} has the shape {tuple(loan.shape)}, but its axes are named {axes.names!r}")
    strides = loan.strides or [math.prod(loan.shape[axis + 1:]) * loan.item_bytes
                               for axis in range(len(names))]
    named = list(map(_Axis, names, loan.shape, strides))
    layer, kv, block, token, head = (next((axis for axis in named if axis.name == wanted),
                                          _Axis(wanted, 1, 0)) for wanted in _NAMES[:5])

    # K and V are tensors of their own, unless they alternate within a block.
    inner = [axis for axis in named if axis.name in _NAMES[3:] and axis.extent > 1]
    if kv.extent > 1 and any(axis.stride > kv.stride for axis in inner):
        inner.append(kv)
        kv = _Axis("kv", 1, 0)
    inner.sort(key=lambda axis: -axis.stride)
    size = loan.item_bytes
    for axis in reversed(inner):
        if axis.stride != size:
            raise InvalidArgumentError(
                f"the axis {axis.name} of {name} has a stride of {axis.stride} bytes, but {size} "
                "would leave no gap within a block; register the tensor that it is a view of")
        size *= axis.extent

    element_type = axes.element_type or _tensors.element_type(tensor, loan)
    known = _tensors.ELEMENT_TYPES.get(_tensors.type_name(element_type))
    order = [axis.name for axis in inner]
    heads_first = head.extent == 1 or order[0] == "head"
    layout = KvLayout(
        layers=1, kv_heads=axes.kv_heads or (head.extent * axes.tp_size if "head" in names else 1),
        head_size=size // head.extent // token.extent // (
            known.bytes if known else loan.item_bytes),
        element_type=element_type, block_tokens=token.extent, heads_first=heads_first,
        tp_size=axes.tp_size, tp_rank=axes.tp_rank, pp_size=axes.pp_size, pp_rank=axes.pp_rank,
        first_layer=axes.first_layer,
        packing=" ".join(filter(None, [axes.packing, _packing(inner[order[:1] == ["head"]:])])))
    if layout.block_shape[not heads_first] != head.extent:
        raise InvalidArgumentError(f"{name} has {head.extent} heads, which is not the share of "
                                   f"{layout.kv_heads} kv_heads at a tp_size of {layout.tp_size}")
    blocks = loan._replace(shape=[block.extent, size // loan.item_bytes],
                           strides=[block.stride, loan.item_bytes])
    return layout, [[Part(tensor, blocks._replace(address=loan.address + offset))
                     for offset in (i * layer.stride + j * kv.stride for j in range(kv.extent))]
                    for i in range(layer.extent)]


def _packing(inner: list[_Axis]) -> str:
    """It is empty if a token's head is contiguous, with any K before its V."""
    names = [axis.name for axis in inner]
    ranks = [{"token": 0, "head": 0, "kv": 1, "element": 2}[name] for name in names]
    if ranks == sorted(ranks):
        return ""
    return "".join(f"[{axis.extent} {axis.name}]" for axis in inner)
