"""Caches, the keys that name them, and the terms of layer-wise transfers."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from enum import Enum
from typing import Any

from llm_datadist import _checks as checks
from llm_datadist import _engine
from llm_datadist._checks import UINT64_MAX, Checked
from llm_datadist.data_type import DataType
from llm_datadist.status import LLMStatusCode, _NamedIntEnum


class Placement(_NamedIntEnum):
    HOST = 0
    DEVICE = 1


class RegisterMemStatus(Enum):
    OK = 0
    PREPARING = 1
    FAILED = 2


class Memtype(Enum):
    MEM_TYPE_DEVICE = 0
    MEM_TYPE_HOST = 1


class _Fields:
    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in vars(self).items()
                           if not name.startswith("_"))
        return f"{type(self).__name__}({fields})"


class MemInfo(_Fields):
    def __init__(self, mem_type: Memtype, addr: int, size: int) -> None:
        self.mem_type = checks.one_of("mem_type", mem_type, Memtype)
        self.addr = checks.uint64("addr", addr)
        self.size = checks.uint64("size", size)


class CacheDesc(_Fields):
    """All tensors have this shape and type. shape[0] counts their rows, or their blocks."""

    def __init__(self, num_tensors: int, shape: Sequence[int], data_type: DataType,
                 placement: Placement = Placement.DEVICE, batch_dim_index: int = 0,
                 seq_len_dim_index: int = -1, kv_tensor_format: str | None = None) -> None:
        self.num_tensors = checks.uint32("num_tensors", num_tensors)
        self.shape = [checks.int64("a dimension of shape", dimension)
                      for dimension in checks.one_of("shape", shape, list, tuple)]
        self.data_type = checks.one_of("data_type", data_type, DataType)
        self.placement = checks.one_of("placement", placement, Placement)
        self.batch_dim_index = self._index("batch_dim_index", batch_dim_index)
        self.seq_len_dim_index = self._index("seq_len_dim_index", seq_len_dim_index, least=-1)
        self.kv_tensor_format = checks.one_of("kv_tensor_format", kv_tensor_format, str, type(None))

    @property
    def batch_dim(self) -> int:
        return self.batch_dim_index

    @property
    def batch_size(self) -> int:
        return self.shape[self.batch_dim_index]

    @property
    def size(self) -> int:
        """The bytes of one tensor."""
        return _engine.tensor_bytes(self._for_engine())

    def update_dim(self, dim_index: int, dim_value: int) -> None:
        self.shape[self._index("dim_index", dim_index)] = checks.int64("dim_value", dim_value)

    def _index(self, name: str, index: int, least: int = 0) -> int:
        return checks.within(name, checks.int32(name, index), least, len(self.shape) - 1)

    def _for_engine(self) -> tuple[int, list[int], int]:
        return self.num_tensors, list(self.shape), self.data_type.value


class Cache(_Fields):
    """Made by a CacheManager, or by create_cpu_cache."""

    def __init__(self, cache_id: int, cache_desc: CacheDesc, tensor_addrs: list[int],
                 is_blocks_cache: bool) -> None:
        self.cache_id = cache_id
        self.cache_desc = cache_desc
        self.tensor_addrs = tensor_addrs
        self.is_blocks_cache = is_blocks_cache
        # The description may change afterwards, and the memory does not.
        self._shape = cache_desc._for_engine()
        self._tensors = cache_desc.num_tensors
        self._rows = cache_desc.shape[0]
        self._row_bytes = cache_desc.size // self._rows

    @classmethod
    def create_cpu_cache(cls, cache_desc: CacheDesc, addrs: Sequence[int]) -> "Cache":
        """Host memory for swap_blocks. It is not registered, so no peer can name it."""
        checks.one_of("cache_desc", cache_desc, CacheDesc)
        addresses = checks.numbers("addrs", addrs)
        if cache_desc.placement != Placement.HOST:
            raise checks.invalid("the placement of a CPU cache must be HOST")
        if len(addresses) != cache_desc.num_tensors:
            raise checks.invalid(
                f"there are {len(addresses)} addresses for {cache_desc.num_tensors} tensors")
        return cls(-1, cache_desc, addresses, is_blocks_cache=True)


# The legacy mode's name, which programs import for their annotations.
KvCache = Cache


class _Key(_Fields):
    def __init__(self, cluster_id: int | None, extra: Sequence[object],
                 named: dict[str, Any]) -> None:
        if cluster_id is None:
            cluster_id = named.pop("prompt_cluster_id", None)
        if extra or named:
            raise checks.invalid(f"{type(self).__name__} does not take {[*extra, *named]}")
        if cluster_id is None:
            raise checks.invalid(f"{type(self).__name__} needs cluster_id")
        self.cluster_id = checks.uint64("cluster_id", cluster_id)

    @property
    def prompt_cluster_id(self) -> int:
        return self.cluster_id


class CacheKey(_Key):
    """Names a row, by a request or else by a prefix. 2**64 - 1 stands for no id."""

    def __init__(self, cluster_id: int | None = None, req_id: int | None = None, model_id: int = 0,
                 prefix_id: int = UINT64_MAX, *extra: object, **named: Any) -> None:
        super().__init__(cluster_id, extra, named)
        if req_id is None:
            raise checks.invalid("CacheKey needs req_id")
        self.req_id = checks.uint64("req_id", req_id)
        self.model_id = checks.uint64("model_id", model_id)
        self.prefix_id = checks.uint64("prefix_id", prefix_id)


class BlocksCacheKey(_Key):
    """Names the blocks cache of a model."""

    def __init__(self, cluster_id: int | None = None, model_id: int = 0, *extra: object,
                 **named: Any) -> None:
        super().__init__(cluster_id, extra, named)
        self.model_id = checks.uint64("model_id", model_id)


class CacheKeyByIdAndIndex(_Fields):
    """Names a row of any cache, also of a C++ program's."""

    def __init__(self, cluster_id: int, cache_id: int, batch_index: int = 0) -> None:
        self.cluster_id = checks.uint64("cluster_id", cluster_id)
        self.cache_id = checks.int64("cache_id", cache_id)
        self.batch_index = checks.uint32("batch_index", batch_index)


class TransferConfig(_Fields):
    """Sends layers to addresses in the peer's caches, two for each layer."""

    dst_cluster_id = Checked(checks.uint64)
    dst_addrs: Checked[Sequence[int]] = Checked(checks.numbers)
    src_layer_range = Checked(checks.optional(checks.layer_range))
    src_batch_index = Checked(checks.uint32)

    def __init__(self, dst_cluster_id: int, dst_addrs: Sequence[int],
                 src_layer_range: range | None = None, src_batch_index: int = 0) -> None:
        self.dst_cluster_id = dst_cluster_id
        self.dst_addrs = dst_addrs
        self.src_layer_range = src_layer_range
        self.src_batch_index = src_batch_index


class TransferWithCacheKeyConfig(_Fields):
    """Sends layers to the cache that a key names. Both ranges are required."""

    cache_key: Checked[BlocksCacheKey | CacheKeyByIdAndIndex] = Checked(
        checks.of_type(BlocksCacheKey, CacheKeyByIdAndIndex))
    src_layer_range = Checked(checks.layer_range)
    dst_layer_range = Checked(checks.layer_range)
    src_batch_index = Checked(checks.uint32)

    def __init__(self, cache_key: BlocksCacheKey | CacheKeyByIdAndIndex,
                 src_layer_range: Any = None, dst_layer_range: Any = None,
                 src_batch_index: int = 0) -> None:
        self.cache_key = cache_key
        self.src_layer_range = src_layer_range
        self.dst_layer_range = dst_layer_range
        self.src_batch_index = src_batch_index
        self._check_together()

    def _check_together(self) -> None:
        if len(self.src_layer_range) != len(self.dst_layer_range):
            raise checks.invalid(
                f"{self.src_layer_range} and {self.dst_layer_range} differ in length")
        if isinstance(self.cache_key, BlocksCacheKey) and self.src_batch_index != 0:
            raise checks.invalid("with a BlocksCacheKey, src_batch_index must be 0")


class LayerSynchronizer(ABC):
    @abstractmethod
    def synchronize_layer(self, layer_index: int, timeout_in_millis: int | None) -> bool:
        """Returns True once the layer may be sent, or False to end the transfer."""


class CacheTask:
    """Made by transfer_cache_async. The work goes on after a wait has run out."""

    def __init__(self, clusters: Sequence[int]) -> None:
        self._clusters = clusters
        self._by_cluster: dict[int, LLMStatusCode] = {}
        self._result = LLMStatusCode.LLM_SUCCESS
        self._ended = threading.Event()

    def synchronize(self, timeout_in_millis: int | None = None) -> LLMStatusCode:
        """The first failure, LLM_SUCCESS, or LLM_TIMEOUT if the wait runs out."""
        return self._result if self._wait(timeout_in_millis) else LLMStatusCode.LLM_TIMEOUT

    def get_results(self, timeout_in_millis: int | None = None) -> list[LLMStatusCode | None]:
        """For each config, the result of its cluster; None if a failure left it unfinished."""
        if not self._wait(timeout_in_millis):
            return [LLMStatusCode.LLM_TIMEOUT for _ in self._clusters]
        return [self._by_cluster.get(cluster) for cluster in self._clusters]

    def _wait(self, milliseconds: int | None) -> bool:
        if milliseconds is None:
            return self._ended.wait()
        return self._ended.wait(checks.uint32("timeout_in_millis", milliseconds) / 1000)
