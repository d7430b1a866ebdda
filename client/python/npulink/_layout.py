"""What a cache holds, and whether tensors fit that."""

import dataclasses
import math
from collections.abc import Sequence

from npulink import _tensors
from npulink._arguments import number, text
from npulink._errors import InvalidArgumentError


@dataclasses.dataclass(frozen=True, kw_only=True)
class KvLayout:
    """From the layouts of both ends, a hand-over works out which rank sends which heads."""

    layers: int
    #: Of the whole model. With more ranks than heads, as in MLA, ranks in a row share a head.
    kv_heads: int
    head_size: int
    #: A name such as "bfloat16". Both ends must mean the same; "bf16" and the like are known.
    element_type: str
    block_tokens: int
    #: 2 for K and V. A cache's tensors go layer by layer.
    tensors_per_layer: int = 2
    #: A block is [head][token][element] in place of [token][head][element].
    heads_first: bool = False
    tp_size: int = 1
    tp_rank: int = 0
    #: A pipeline stage has `layers` of the cache's layers, and the stages before it `first_layer`.
    pp_size: int = 1
    pp_rank: int = 0
    first_layer: int = 0
    #: This names a format whose tokens cannot be taken apart. It moves only between equals.
    packing: str = ""

    def __post_init__(self) -> None:
        text("element_type", self.element_type)
        text("packing", self.packing)
        for name in "pp_rank", "first_layer":
            number(name, getattr(self, name), bits=32)
        for name in ("layers", "kv_heads", "head_size", "block_tokens", "tensors_per_layer",
                     "tp_size", "pp_size"):
            number(name, getattr(self, name), bits=32, least=1)
        if number("tp_rank", self.tp_rank) >= self.tp_size:
            raise InvalidArgumentError(
                f"tp_rank, {self.tp_rank}, must be less than tp_size, {self.tp_size}")
        if self.kv_heads % self.tp_size and self.tp_size % self.kv_heads:
            raise InvalidArgumentError(f"one of kv_heads, {self.kv_heads}, and tp_size, "
                                       f"{self.tp_size}, must divide the other")

    @property
    def block_shape(self) -> tuple[int, int, int]:
        """Of one block of one tensor, on this rank."""
        heads = max(self.kv_heads // self.tp_size, 1)
        if self.heads_first:
            return heads, self.block_tokens, self.head_size
        return self.block_tokens, heads, self.head_size


def describe(layout: KvLayout, tensors: Sequence[object],
             loans: Sequence[_tensors.Loan]) -> dict[str, object]:
    """The fields for the library. Refuses tensors that hold something else."""
    if len(loans) != layout.layers * layout.tensors_per_layer:
        raise InvalidArgumentError(
            f"layers, {layout.layers}, times tensors_per_layer, {layout.tensors_per_layer}, is not "
            f"the number of tensors, {len(loans)}")
    declared = _tensors.type_name(layout.element_type)
    known = _tensors.ELEMENT_TYPES.get(declared)
    element_bytes = known.bytes if known else loans[0].item_bytes
    for index, loan in enumerate(loans):
        held = _tensors.float_type(tensors[index], loan)
        if held not in (None, declared):
            raise InvalidArgumentError(
                f"element_type is {layout.element_type}, but tensor {index} holds {held}")
        fits = _tensors.block_bytes(loan) == math.prod(layout.block_shape) * element_bytes
        # Swapped heads and tokens have the right size, and would be cut in the wrong places.
        if len(loan.shape) == 4 and loan.item_bytes == element_bytes:
            fits = _squeezed(loan.shape[1:]) == _squeezed(layout.block_shape)
        if not fits:
            raise InvalidArgumentError(
                f"tensor {index} has blocks of {tuple(loan.shape[1:])} elements of "
                f"{loan.item_bytes} bytes, but block_tokens, kv_heads, tp_size, head_size and "
                f"heads_first give {layout.block_shape} of {element_bytes}")
    return {**dataclasses.asdict(layout), "element_bytes": element_bytes}


def _squeezed(shape: Sequence[int]) -> list[int]:
    return [extent for extent in shape if extent != 1]
