"""Registers an engine's KV tensors, by their own shapes and strides."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

import npulink


class Group(NamedTuple):
    """These are this rank's layers of one of vLLM's cache groups, which share a block list."""

    #: A layer is one tensor of [blocks, heads, tokens, values], or as in vllm-ascend a tuple of
    #: tensors of [blocks, tokens, heads, values].
    layers: Sequence[Any]
    #: Its blocks hold a recurrent state, such as Mamba's, which has neither heads nor tokens.
    is_state: bool = False


def register(endpoint: npulink.Endpoint, groups: Sequence[Group], rank: npulink.KvAxes,
             gather: Callable[[list[int]], list[list[int]]] = lambda own: [own]
             ) -> list[tuple[int, npulink.Cache]]:
    """Gives each cache with the number of its group. What the tensors hold is lost.

    `rank` has the model's KV heads and this rank's place. `gather` gives the argument of each
    pipeline stage's call.
    """
    kinds: dict[tuple[int, int, npulink.KvAxes, object], list[Any]] = {}
    for number, group in enumerate(groups):
        for layer in group.layers:
            is_tuple = isinstance(layer, (tuple, list))
            for place, tensor in enumerate(layer if is_tuple else [layer]):
                if group.is_state:
                    axes = dataclasses.replace(
                        rank, names="block" + " element" * (tensor.dim() - 1), kv_heads=1,
                        packing=f"state of {rank.tp_size} ranks")
                else:
                    axes = dataclasses.replace(rank, names="block token head element" if is_tuple
                                               else "block head token element")
                kind = number, place, axes, (tensor.shape, tensor.stride(), tensor.dtype)
                kinds.setdefault(kind, []).append(tensor)

    stages = gather([len(tensors) for tensors in kinds.values()])
    if len(set(map(len, stages))) != 1 or not all(group.layers for group in groups):
        raise ValueError("NpulinkConnector needs each pipeline stage to have every kind of layer")
    _share_memory(endpoint, [tensor for tensors in kinds.values() for tensor in tensors])
    caches = []
    for index, ((number, _, axes, _), tensors) in enumerate(kinds.items()):
        before = sum(stage[index] for stage in stages[:rank.pp_rank])
        caches.append((number, endpoint.register(
            tensors, dataclasses.replace(axes, first_layer=before), remote_accessible=False)))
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
