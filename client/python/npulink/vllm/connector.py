"""Translates vLLM's connector interface, as of release 0.32, for the two halves."""

import dataclasses
from typing import Any

from vllm.distributed import get_tensor_model_parallel_rank
from vllm.distributed.kv_transfer.kv_connector.v1 import base
from vllm.platforms import current_platform
from vllm.v1.kv_cache_interface import FullAttentionSpec
from vllm.v1.request import RequestStatus

import npulink
from npulink.vllm import _caches
from npulink.vllm._messages import Step
from npulink.vllm._scheduler import Scheduler
from npulink.vllm._statistics import Metrics, Statistics
from npulink.vllm._worker import Worker


@dataclasses.dataclass
class StepMetadata(base.KVConnectorMetadata):  # type: ignore[misc]
    step: Step


@dataclasses.dataclass
class RankMetadata(base.KVConnectorHandshakeMetadata):  # type: ignore[misc]
    name: str
    cluster_id: int
    format: dict[str, str]


class NpulinkConnector(base.KVConnectorBase_V1):  # type: ignore[misc]
    def __init__(self, vllm_config: Any, role: Any, kv_cache_config: Any) -> None:
        super().__init__(vllm_config, role, kv_cache_config)
        parallel = vllm_config.parallel_config
        for name in ("pipeline_parallel_size", "decode_context_parallel_size",
                     "prefill_context_parallel_size"):
            if getattr(parallel, name) != 1:
                raise ValueError(f"NpulinkConnector needs a {name} of 1")
        specs = [group.kv_cache_spec for group in kv_cache_config.kv_cache_groups]
        if len(specs) != 1 or not isinstance(specs[0], FullAttentionSpec):
            raise ValueError("NpulinkConnector needs one cache group, of full attention, but this "
                             f"model has {', '.join(type(spec).__name__ for spec in specs)}")
        self._spec = specs[0]
        self._scheduler = Scheduler(self._spec.block_size)
        self._worker: Worker | None = None
        self._rank: RankMetadata | None = None

    # The scheduler calls these.

    def set_xfer_handshake_metadata(self, metadata: dict[int, RankMetadata]) -> None:
        self._scheduler.ranks = [(rank.name, rank.cluster_id)
                                 for _, rank in sorted(metadata.items())]
        self._scheduler.format = metadata[0].format

    def on_new_request(self, request: Any) -> None:
        self._scheduler.add(request)

    def get_num_new_matched_tokens(self, request: Any,
                                   num_computed_tokens: int) -> tuple[int, bool]:
        tokens = self._scheduler.tokens_to_load(request, num_computed_tokens)
        return tokens, tokens > 0

    def update_state_after_alloc(self, request: Any, blocks: Any, num_external_tokens: int) -> None:
        self._scheduler.allocated(request, blocks.get_block_ids()[0], num_external_tokens)

    def build_connector_meta(self, scheduler_output: Any) -> StepMetadata:
        return StepMetadata(self._scheduler.take_step())

    def request_finished(self, request: Any,
                         block_ids: list[int]) -> tuple[bool, dict[str, Any] | None]:
        completed = request.status in (RequestStatus.FINISHED_LENGTH_CAPPED,
                                       RequestStatus.FINISHED_STOPPED)
        params = self._scheduler.finished(request, block_ids, completed)
        return params is not None, params

    # Each worker calls these.

    def register_kv_caches(self, kv_caches: dict[str, Any]) -> None:
        config = self._vllm_config
        layers = [kv_caches[name] for name in self._kv_cache_config.kv_cache_groups[0].layer_names]
        first = layers[0][0] if isinstance(layers[0], (tuple, list)) else layers[0]
        endpoint = npulink.Endpoint("auto", device=first.device.index or 0)
        caches = _caches.register(
            endpoint, layers,
            kv_heads=1 if config.model_config.use_mla
            else config.model_config.get_total_num_kv_heads(),
            tp_size=config.parallel_config.tensor_parallel_size,
            tp_rank=get_tensor_model_parallel_rank())
        self._worker = Worker(endpoint, caches, self._kv_cache_config.num_blocks,
                              self._kv_transfer_config.get_from_extra_config("timeout", 30))
        self._rank = RankMetadata(endpoint.name, endpoint.cluster_id, self._format())

    def get_handshake_metadata(self) -> RankMetadata | None:
        return self._rank

    def start_load_kv(self, forward_context: Any, **_: Any) -> None:
        assert self._worker is not None
        self._worker.start(self._get_connector_metadata().step)

    def get_transfer_results(self, finished_req_ids: set[str]) -> Any:
        assert self._worker is not None
        results = self._worker.take_results()
        return base.KVConnectorTransferResults(results.sent, results.loaded, results.failed)

    def get_kv_connector_stats(self) -> Statistics | None:
        counts = self._worker.take_counts() if self._worker else None
        return Statistics(counts) if counts else None

    def shutdown(self) -> None:
        if self._worker is not None:
            self._worker.close()

    # A request's cache moves whole, after its last layer, so a forward pass has nothing to do.

    def wait_for_layer_load(self, layer_name: str) -> None:
        pass

    def save_kv_layer(self, layer_name: str, kv_layer: Any, attn_metadata: Any, **_: Any) -> None:
        pass

    def wait_for_save(self) -> None:
        pass

    # The API server calls these.

    @classmethod
    def build_kv_connector_stats(cls, data: dict[str, int] | None = None) -> Statistics:
        return Statistics(data or {})

    @classmethod
    def build_prom_metrics(cls, *arguments: Any) -> Metrics:
        return Metrics(*arguments)

    def _format(self) -> dict[str, str]:
        """These decide what the bytes of a block mean, beyond the layouts that a claim compares."""
        model, cache = self._vllm_config.model_config, self._vllm_config.cache_config
        kernel = current_platform.device_type
        if current_platform.is_cpu():
            # Each family of CPU kernels packs a head in its own way.
            from vllm.v1.attention.backends.cpu_attn import _get_attn_isa
            kernel += " " + _get_attn_isa(self._spec.dtype, self._spec.block_size,
                                          self._spec.head_size, cache.cache_dtype)
        return {"the model": str(model.served_model_name), "the revision": str(model.revision),
                "the quantization": str(model.quantization), "the dtype": str(model.dtype),
                "the cache's dtype": str(cache.cache_dtype),
                "the block size": str(self._spec.block_size), "the attention kernel": kernel}
