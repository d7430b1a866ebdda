"""transfer_cache_async: pushes each layer as soon as the model has computed it."""

import logging
import threading
from collections.abc import Sequence
from dataclasses import dataclass

from llm_datadist import _checks as checks
from llm_datadist._engine import Engine, Transfer
from llm_datadist.status import LLMException, LLMStatusCode
from llm_datadist.v2._labels import Location, PeerCaches, Route
from llm_datadist.v2.llm_types import (
    BlocksCacheKey, Cache, CacheKeyByIdAndIndex, CacheTask, LayerSynchronizer, Placement,
    TransferConfig, TransferWithCacheKeyConfig)

_TENSORS_PER_LAYER = 2


@dataclass
class _Destination:
    """A config, as it was when the transfer started."""

    cluster_id: int
    layers: range
    source_row: int
    # One of these two.
    addresses: Sequence[int] = ()
    key: BlocksCacheKey | CacheKeyByIdAndIndex | None = None
    first_layer: int = 0
    # Each is found once, so that all layers reach the same process and the same cache. The route is
    # that of the transfer's start, or the error that it gave; with no link then, the first layer's.
    route: Route | LLMException | None = None
    location: Location | None = None


class LayerTransfer:
    def __init__(self, engine: Engine, peers: PeerCaches, source: Cache, source_blocks: list[int],
                 blocks: list[int], block_bytes: int) -> None:
        if source.cache_desc.placement != Placement.DEVICE:
            raise checks.invalid("the placement of src_cache must be DEVICE")
        if source._tensors % _TENSORS_PER_LAYER:
            raise checks.invalid(f"src_cache has {source._tensors} tensors, and a layer has two")
        if source_blocks and len(source_blocks) != len(blocks):
            raise checks.invalid(f"there are {len(source_blocks)} source and {len(blocks)} "
                                 "destination blocks")
        if source_blocks and block_bytes not in (0, source._row_bytes):
            raise checks.invalid(f"dst_block_memory_size is {block_bytes}, and the blocks of "
                                 f"src_cache have {source._row_bytes} bytes")
        if blocks and not source_blocks and not block_bytes:
            raise checks.invalid("a transfer from a row to blocks needs dst_block_memory_size")
        if block_bytes and not blocks:
            raise checks.invalid("dst_block_memory_size needs dst_block_indices")
        self._engine = engine
        self._peers = peers
        self._source = source
        self._source_blocks = source_blocks
        self._blocks = blocks
        self._block_bytes = block_bytes

    def start(self, synchronizer: LayerSynchronizer,
              configs: Sequence[TransferConfig | TransferWithCacheKeyConfig]) -> CacheTask:
        destinations = [self._destination(config) for config in configs]
        self._engine.check_usable()
        for destination in destinations:
            try:
                destination.route = self._peers.resolve(destination.cluster_id)
            except LLMException as error:
                if error.status_code != LLMStatusCode.LLM_NOT_YET_LINK:
                    destination.route = error
        task = CacheTask([destination.cluster_id for destination in destinations])
        # A synchronizer that never returns must not keep the process from ending.
        threading.Thread(target=self._run, args=(synchronizer, destinations, task),
                         name="transfer_cache_async", daemon=True).start()
        return task

    def _destination(self, config: TransferConfig | TransferWithCacheKeyConfig) -> _Destination:
        checks.one_of("a transfer config", config, TransferConfig, TransferWithCacheKeyConfig)
        all_layers = range(self._source._tensors // _TENSORS_PER_LAYER)
        layers = config.src_layer_range or all_layers
        if layers.stop > all_layers.stop:
            raise checks.invalid(f"{layers} is outside src_cache's {len(all_layers)} layers")
        row = checks.within("src_batch_index", config.src_batch_index, 0,
                            0 if self._source_blocks else self._source._rows - 1)
        if isinstance(config, TransferConfig):
            if len(config.dst_addrs) != len(layers) * _TENSORS_PER_LAYER:
                raise checks.invalid(f"there are {len(config.dst_addrs)} dst_addrs for "
                                     f"{len(layers)} layers of two tensors")
            return _Destination(config.dst_cluster_id, layers, row,
                                addresses=checks.numbers("dst_addrs", config.dst_addrs))
        config._check_together()
        key = config.cache_key
        if self._blocks and isinstance(key, CacheKeyByIdAndIndex):
            checks.within("the batch_index of a transfer to blocks", key.batch_index, 0, 0)
        return _Destination(key.cluster_id, layers, row, key=key,
                            first_layer=config.dst_layer_range.start)

    def _run(self, synchronizer: LayerSynchronizer, destinations: list[_Destination],
             task: CacheTask) -> None:
        # Those whom a failure at this moment would concern.
        concerned = destinations
        try:
            for layer in sorted({layer for one in destinations for layer in one.layers}):
                concerned = wanting = [one for one in destinations if layer in one.layers]
                if not synchronizer.synchronize_layer(layer, None):
                    raise checks.invalid(f"synchronize_layer({layer}) returned False")
                for destination in wanting:
                    concerned = [destination]
                    self._push(destination, layer)
                    if self._is_last(destination, layer, destinations):
                        task._by_cluster[destination.cluster_id] = LLMStatusCode.LLM_SUCCESS
        except BaseException as error:
            # The task gives only a code, so the cause goes to the log.
            code = error.status_code if isinstance(error, LLMException) else None
            logging.getLogger("llm_datadist").warning("transfer_cache_async: %s", error,
                                                      exc_info=not code)
            task._result = code or LLMStatusCode.LLM_FAILED
            task._by_cluster.update((one.cluster_id, task._result) for one in concerned)
        finally:
            task._ended.set()

    @staticmethod
    def _is_last(destination: _Destination, layer: int, destinations: list[_Destination]) -> bool:
        """Whether its cluster has nothing more to come."""
        same = [one for one in destinations if one.cluster_id == destination.cluster_id]
        last = max(reversed(same), key=lambda one: one.layers.stop)
        return last is destination and layer == last.layers[-1]

    def _push(self, destination: _Destination, layer: int) -> None:
        if isinstance(destination.route, LLMException):
            raise destination.route
        route = destination.route = destination.route or self._peers.resolve(destination.cluster_id)
        if destination.location is None:
            key = destination.key
            destination.location = self._peers.find(key, route)[1] if key else Location(cache_id=-1)
        step = layer - destination.layers.start
        there = destination.first_layer + step
        transfer = Transfer(
            self._source.cache_id, route, destination.location.cache_id,
            (layer, layer, there, there, _TENSORS_PER_LAYER, False),
            destination.addresses[step * _TENSORS_PER_LAYER:(step + 1) * _TENSORS_PER_LAYER])
        if self._source_blocks:
            self._engine.push_blocks(transfer, self._source_blocks, self._blocks)
        elif self._blocks:
            self._engine.push_pieces(transfer, destination.source_row, self._blocks,
                                     self._block_bytes)
        else:
            self._engine.push_row(transfer, destination.source_row, destination.location.row)
