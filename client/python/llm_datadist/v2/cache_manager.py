"""Caches and the transfers between them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from llm_datadist import _checks as checks
from llm_datadist._engine import Engine, Transfer
from llm_datadist.status import LLMStatusCode, _failure
from llm_datadist.v2._labels import AnyKey, PeerCaches, Route
from llm_datadist.v2._layer_transfer import LayerTransfer
from llm_datadist.v2._own_caches import Keys, OwnCaches
from llm_datadist.v2.llm_types import (
    BlocksCacheKey, Cache, CacheDesc, CacheKey, CacheKeyByIdAndIndex, CacheTask, LayerSynchronizer,
    MemInfo, Memtype, Placement, TransferConfig, TransferWithCacheKeyConfig)


class _Layers(NamedTuple):
    """As the engine takes them: ranges include both ends, and -1 means all tensors."""

    source_first: int
    source_last: int
    destination_first: int
    destination_last: int
    tensors_per_layer: int
    whole_source: bool


def _layers(local: Cache, source: range | None, destination: range | None, per_layer: int,
            pull: bool) -> _Layers:
    per_layer = checks.within("tensor_num_per_layer",
                              checks.uint32("tensor_num_per_layer", per_layer), 1, 2**32 - 1)
    if pull and source is None and destination is None:
        return _Layers(-1, -1, -1, -1, per_layer, False)
    # If this rounds, the engine refuses it and says why.
    all_local = range(max(local._tensors // per_layer, 1))
    to = all_local if destination is None else checks.layer_range("dst_layer_range", destination)
    if source is None:
        read = range(len(to)) if pull else all_local
    else:
        read = checks.layer_range("src_layer_range", source)
    if len(read) != len(to):
        raise checks.invalid(f"the source's layers, {read}, and the destination's, {to}, differ "
                             "in number")
    return _Layers(read[0], read[-1], to[0], to[-1], per_layer, pull and source is None)


def _usable(name: str, cache: Cache, blocks: bool | None) -> Cache:
    checks.one_of(name, cache, Cache)
    if blocks is not None and cache.is_blocks_cache != blocks:
        raise checks.invalid(f"{name} must be a {'blocks' if blocks else 'row'} cache")
    if not cache.tensor_addrs:
        raise _failure(LLMStatusCode.LLM_KV_CACHE_NOT_EXIST, f"{name} has been deallocated")
    return cache


def _check_block_lists(key: AnyKey, source: list[int], destination: list[int]) -> None:
    if isinstance(key, CacheKey):
        raise checks.invalid("a CacheKey names a row, so src_blocks must be empty")
    if isinstance(key, CacheKeyByIdAndIndex) and key.batch_index != 0:
        raise checks.invalid(f"batch_index is {key.batch_index}; a transfer of blocks takes 0")
    if not source or len(source) != len(destination):
        raise checks.invalid(f"there are {len(source)} src_blocks and {len(destination)} "
                             "dst_blocks; the lists must be equally long and not empty")


def _row_keys(keys: Sequence[CacheKey]) -> Keys:
    return [checks.one_of("each of cache_keys", key, CacheKey)
            for key in checks.one_of("cache_keys", keys, list, tuple)]


def _blocks_keys(key: BlocksCacheKey | None) -> Keys:
    return [] if key is None else [checks.one_of("blocks_cache_key", key, BlocksCacheKey)]


class CacheManager:
    """LLMDataDist.cache_manager.

    When a transfer returns, every byte is in place. A refused one moves none; after any other
    failure, the destination's rows or blocks are undefined. Layer ranges leave out their stop.
    """

    def __init__(self, engine: Engine, cluster_id: int, pools: dict[Placement, int],
                 served: bool) -> None:
        self._engine = engine
        self._cluster_id = cluster_id
        self._served = served
        self._own = OwnCaches(engine, pools)
        self._peers = PeerCaches(engine, ids_consume_keys=served)

    def register_cache(self, cache_desc: CacheDesc, addrs: Sequence[int],
                       cache_keys: Sequence[CacheKey] = (),
                       remote_accessible: bool | None = None) -> Cache:
        """cache_keys[i] names row i. The memory must stay valid until it is unregistered."""
        return self._register(cache_desc, addrs, _row_keys(cache_keys), remote_accessible, False)

    def register_blocks_cache(self, cache_desc: CacheDesc, addrs: Sequence[int],
                              blocks_cache_key: BlocksCacheKey | None = None,
                              remote_accessible: bool | None = None) -> Cache:
        return self._register(cache_desc, addrs, _blocks_keys(blocks_cache_key), remote_accessible,
                              True)

    def unregister_cache(self, cache_id: int) -> None:
        """When it returns, no transfer touches the memory. An unknown id is fine."""
        self._own.unregister(checks.int64("cache_id", cache_id))

    def allocate_cache(self, cache_desc: CacheDesc, cache_keys: Sequence[CacheKey] = ()) -> Cache:
        """A pull of all of a row's tensors consumes its req_id key."""
        checks.one_of("cache_desc", cache_desc, CacheDesc)
        return self._own.allocate(cache_desc, _row_keys(cache_keys), blocks=False)

    def allocate_blocks_cache(self, cache_desc: CacheDesc,
                              blocks_cache_key: BlocksCacheKey | None = None) -> Cache:
        checks.one_of("cache_desc", cache_desc, CacheDesc)
        return self._own.allocate(cache_desc, _blocks_keys(blocks_cache_key), blocks=True)

    def deallocate_cache(self, cache: Cache) -> None:
        """Peers can pull from it until its keys are consumed or removed."""
        self._own.deallocate(checks.one_of("cache", cache, Cache))

    def deallocate_blocks_cache(self, cache: Cache) -> None:
        self.deallocate_cache(cache)

    def remove_cache_key(self, cache_key: CacheKey) -> None:
        self._own.remove_key(checks.one_of("cache_key", cache_key, CacheKey))

    def remap_registered_memory(self, mem_infos: MemInfo | Sequence[MemInfo]) -> None:
        """The vendor reserves this call and does not support it."""
        for info in mem_infos if isinstance(mem_infos, (list, tuple)) else [mem_infos]:
            if not isinstance(info, MemInfo):
                raise TypeError(f"mem_infos must hold MemInfo, not {type(info).__name__}")
            if info.mem_type != Memtype.MEM_TYPE_DEVICE:
                raise checks.invalid("only device memory can be remapped")
        raise _failure(LLMStatusCode.LLM_FEATURE_NOT_ENABLED,
                       "memory cannot be remapped; unregister the cache and register it again")

    def pull_cache(self, cache_key: CacheKey | CacheKeyByIdAndIndex, cache: Cache,
                   batch_index: int = 0, size: int = -1, *, src_layer_range: range | None = None,
                   dst_layer_range: range | None = None, tensor_num_per_layer: int = 2) -> None:
        """Fills the first `size` bytes of a local row; -1 means all of it."""
        checks.one_of("cache_key", cache_key, CacheKey, CacheKeyByIdAndIndex)
        _usable("cache", cache, blocks=False)
        row = checks.within("batch_index", checks.uint32("batch_index", batch_index), 0,
                            cache._rows - 1)
        length = checks.size_or_all("size", size)
        layers = _layers(cache, src_layer_range, dst_layer_range, tensor_num_per_layer, pull=True)
        self._pull_from_row(cache_key, cache, layers, row, length)

    def pull_blocks(self, src_cache_key: AnyKey, dst_cache: Cache, src_blocks: Sequence[int] = (),
                    dst_blocks: Sequence[int] = (), *, src_layer_range: range | None = None,
                    dst_layer_range: range | None = None, tensor_num_per_layer: int = 2) -> None:
        """Without src_blocks, the key's row is cut into pieces, which fill dst_blocks in order."""
        key = checks.one_of("src_cache_key", src_cache_key, BlocksCacheKey, CacheKey,
                            CacheKeyByIdAndIndex)
        _usable("dst_cache", dst_cache, blocks=True)
        source = checks.numbers("src_blocks", src_blocks)
        destination = checks.numbers("dst_blocks", dst_blocks)
        layers = _layers(dst_cache, src_layer_range, dst_layer_range, tensor_num_per_layer,
                         pull=True)
        if destination and not source and not isinstance(key, BlocksCacheKey):
            self._pull_from_row(key, dst_cache, layers, destination)
            return
        if not destination:
            raise checks.invalid("dst_blocks is empty")
        _check_block_lists(key, source, destination)
        self._check_not_own(key)
        route, location = self._peers.find(key)
        transfer = Transfer(dst_cache.cache_id, route, location.cache_id, layers, ())
        self._engine.pull_blocks(transfer, source, destination)

    def push_cache(self, dst_cache_key: CacheKeyByIdAndIndex, src_cache: Cache,
                   src_batch_index: int = 0, src_layer_range: range | None = None,
                   dst_layer_range: range | None = None, size: int = -1,
                   tensor_num_per_layer: int = 2) -> None:
        key = checks.one_of("dst_cache_key", dst_cache_key, CacheKeyByIdAndIndex)
        _usable("src_cache", src_cache, blocks=False)
        row = checks.uint32("src_batch_index", src_batch_index)
        if checks.int64("size", size) != -1:
            raise checks.invalid(f"size is {size}; a push takes only -1")
        layers = _layers(src_cache, src_layer_range, dst_layer_range, tensor_num_per_layer,
                         pull=False)
        transfer = Transfer(src_cache.cache_id, Route(key.cluster_id), key.cache_id, layers, ())
        self._engine.push_row(transfer, row, key.batch_index)

    def push_blocks(self, dst_cache_key: BlocksCacheKey | CacheKeyByIdAndIndex, src_cache: Cache,
                    src_blocks: Sequence[int] = (), dst_blocks: Sequence[int] = (),
                    src_layer_range: range | None = None, dst_layer_range: range | None = None,
                    tensor_num_per_layer: int = 2) -> None:
        key = checks.one_of("dst_cache_key", dst_cache_key, BlocksCacheKey, CacheKeyByIdAndIndex)
        _usable("src_cache", src_cache, blocks=True)
        source = checks.numbers("src_blocks", src_blocks)
        destination = checks.numbers("dst_blocks", dst_blocks)
        _check_block_lists(key, source, destination)
        layers = _layers(src_cache, src_layer_range, dst_layer_range, tensor_num_per_layer,
                         pull=False)
        route, location = self._peers.find(key)
        transfer = Transfer(src_cache.cache_id, route, location.cache_id, layers, ())
        self._engine.push_blocks(transfer, source, destination)

    def transfer_cache_async(
            self, src_cache: Cache, layer_synchronizer: LayerSynchronizer,
            transfer_configs: Sequence[TransferConfig | TransferWithCacheKeyConfig],
            src_block_indices: Sequence[int] | None = None,
            dst_block_indices: Sequence[int] | None = None,
            dst_block_memory_size: int | None = None) -> CacheTask:
        """Pushes layer by layer on a thread of its own. The first failure stops all."""
        _usable("src_cache", src_cache, blocks=None)
        checks.one_of("layer_synchronizer", layer_synchronizer, LayerSynchronizer)
        checks.one_of("transfer_configs", transfer_configs, list, tuple)
        blocks = checks.optional(checks.numbers)
        transfer = LayerTransfer(
            self._engine, self._peers, src_cache,
            list(blocks("src_block_indices", src_block_indices) or ()),
            list(blocks("dst_block_indices", dst_block_indices) or ()),
            checks.optional(checks.uint64)("dst_block_memory_size", dst_block_memory_size) or 0)
        return transfer.start(layer_synchronizer, transfer_configs)

    def copy_cache(self, dst: Cache, src: Cache, dst_batch_index: int = 0, src_batch_index: int = 0,
                   offset: int = 0, size: int = -1, req_id: int | None = None) -> None:
        """Copies at the same offset in both rows. A size of -1 means the rest of the source row."""
        checks.optional(checks.uint64)("req_id", req_id)
        self._engine.copy_row(
            _usable("src", src, blocks=False).cache_id,
            checks.uint32("src_batch_index", src_batch_index),
            _usable("dst", dst, blocks=False).cache_id,
            checks.uint32("dst_batch_index", dst_batch_index),
            checks.uint64("offset", offset), checks.size_or_all("size", size))

    def copy_blocks(self, cache: Cache, copy_block_info: dict[int, Sequence[int]]) -> None:
        """Copies each block to its list of targets. No block may be both read and written."""
        _usable("cache", cache, blocks=True)
        source: list[int] = []
        destination: list[int] = []
        for block, targets in checks.one_of("copy_block_info", copy_block_info, dict).items():
            destination += checks.numbers("the targets of a block", targets)
            source += [checks.uint64("a source block", block)] * len(targets)
        self._copy_blocks(cache, source, cache, destination)

    def swap_blocks(self, src_cache: Cache, dst_cache: Cache, src_to_dst: dict[int, int]) -> None:
        """Copies blocks from the host to the device, or back."""
        _usable("src_cache", src_cache, blocks=None)
        _usable("dst_cache", dst_cache, blocks=None)
        checks.one_of("src_to_dst", src_to_dst, dict)
        if src_cache.cache_desc.placement == dst_cache.cache_desc.placement:
            raise checks.invalid("a swap needs one HOST cache and one DEVICE cache")
        self._copy_blocks(src_cache, checks.numbers("source blocks", list(src_to_dst)), dst_cache,
                          checks.numbers("destination blocks", list(src_to_dst.values())))

    def _register(self, description: CacheDesc, addresses: Sequence[int], keys: Keys,
                  remote_accessible: bool | None, blocks: bool) -> Cache:
        checks.one_of("cache_desc", description, CacheDesc)
        checks.one_of("remote_accessible", remote_accessible, bool, type(None))
        if remote_accessible is None:
            # The vendor serves host memory, but does not let peers reach it directly unless asked.
            remote_accessible = self._served or description.placement == Placement.DEVICE
        return self._own.register(description, checks.numbers("addrs", addresses), keys, blocks,
                                  remote_accessible)

    def _check_not_own(self, key: AnyKey) -> None:
        if key.cluster_id == self._cluster_id:
            raise checks.invalid(f"the source, cluster {key.cluster_id}, is this cluster itself")

    def _pull_from_row(self, key: CacheKey | CacheKeyByIdAndIndex, cache: Cache, layers: _Layers,
                       row_or_blocks: int | list[int], size: int | None = None) -> None:
        self._check_not_own(key)
        route, source = self._peers.find_row(key, with_length=isinstance(row_or_blocks, list))
        transfer = Transfer(cache.cache_id, route, source.cache_id, layers, ())
        if isinstance(row_or_blocks, list):
            self._engine.pull_pieces(transfer, source.row, source.row_bytes or None, row_or_blocks)
        else:
            self._engine.pull_row(transfer, source.row, row_or_blocks, size)
        tensors = range(cache._tensors) if layers.source_first < 0 else range(
            layers.source_first * layers.tensors_per_layer,
            (layers.source_last + 1) * layers.tensors_per_layer)
        self._peers.note_pulled(route, source, tensors)

    def _copy_blocks(self, source: Cache, read: list[int], destination: Cache,
                     written: list[int]) -> None:
        if read:
            with self._id_of(source) as source_id, self._id_of(destination) as destination_id:
                self._engine.copy_blocks(source_id, read, destination_id, written)

    @contextmanager
    def _id_of(self, cache: Cache) -> Iterator[int]:
        """A CPU cache is registered only for the call, since nothing tells when it is freed."""
        if cache.cache_id != -1:
            yield cache.cache_id
            return
        borrowed = self._engine.borrow(cache._shape, cache.tensor_addrs)
        try:
            yield borrowed
        finally:
            self._engine.unregister(borrowed)
