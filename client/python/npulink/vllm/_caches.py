"""Registers an engine's KV tensors, by their own shapes and strides."""

from collections.abc import Sequence
from typing import Any

import torch

import npulink


def register(endpoint: npulink.Endpoint, layers: Sequence[Any], *, kv_heads: int, tp_size: int,
             tp_rank: int) -> list[npulink.Cache]:
    """Gives a cache for each of a layer's tensors. What they hold is lost.

    A layer is one tensor of [blocks, heads, tokens, values] in any order of the middle two, or as
    in vllm-ascend a tuple of tensors of [blocks, tokens, heads, values].
    """
    parts = [[part.transpose(1, 2) for part in layer] if isinstance(layer, (tuple, list))
             else [layer] for layer in layers]
    if len({tuple((part.shape, part.dtype) for part in layer) for layer in parts}) != 1:
        raise ValueError("NpulinkConnector needs all layers to have the same cache shape")
    _share_memory(endpoint, [part for layer in parts for part in layer])

    caches = []
    for tensors in zip(*parts):
        first = tensors[0]
        if first.dim() != 4 or first.shape[1] != max(kv_heads // tp_size, 1):
            raise ValueError(f"NpulinkConnector cannot find this rank's share of {kv_heads} KV "
                             f"heads in a cache of the shape {tuple(first.shape)}")
        heads_first = first.stride(1) > first.stride(2)
        layout = npulink.KvLayout(
            layers=len(tensors), tensors_per_layer=1, kv_heads=kv_heads,
            block_tokens=first.shape[2], head_size=first.shape[3],
            element_type=str(first.dtype).removeprefix("torch."), heads_first=heads_first,
            tp_size=tp_size, tp_rank=tp_rank)
        in_memory_order = [each if heads_first else each.transpose(1, 2) for each in tensors]
        caches.append(endpoint.register(in_memory_order, layout, remote_accessible=False))
    return caches


def _share_memory(endpoint: npulink.Endpoint, tensors: list[Any]) -> None:
    """Replaces the memory of host tensors, and so of all their views, with npulink's."""
    storages = {tensor.untyped_storage().data_ptr(): tensor.untyped_storage()
                for tensor in tensors if tensor.device.type == "cpu"}
    for storage in storages.values():
        other = torch.from_dlpack(endpoint.allocate(storage.nbytes())).untyped_storage()
        storage._swap_data_ptr_(other)
        # The old pages go before the new ones are touched.
        del other
        torch.empty(0, dtype=torch.uint8).set_(storage).zero_()
