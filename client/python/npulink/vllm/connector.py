"""Translates vLLM's connector interface, as of release 0.32, for the two halves."""

import dataclasses
from typing import Any

import torch
from vllm.distributed import get_pp_group, get_tensor_model_parallel_rank
from vllm.distributed.kv_transfer.kv_connector.v1 import base
from vllm.platforms import current_platform
from vllm.v1 import kv_cache_interface as specs
from vllm.v1.request import RequestStatus

import npulink
from npulink.vllm import _caches
from npulink.vllm._messages import Step
from npulink.vllm._scheduler import GroupShape, Scheduler
from npulink.vllm._statistics import Metrics, Statistics
from npulink.vllm._worker import Worker

_WHOLE_CACHES = specs.FullAttentionSpec, specs.MLAAttentionSpec, specs.SinkFullAttentionSpec
_KNOWN_CACHES = (*_WHOLE_CACHES, specs.SlidingWindowSpec, specs.ChunkedLocalAttentionSpec,
                 specs.MambaSpec)


@dataclasses.dataclass
class StepMetadata(base.KVConnectorMetadata):  # type: ignore[misc]
    step: Step


@dataclasses.dataclass
class RankMetadata(base.KVConnectorHandshakeMetadata):  # type: ignore[misc]
    name: str
    cluster_id: int
    format: dict[str, str]


class NpulinkConnector(base.KVConnectorBase_V1, base.SupportsHMA):  # type: ignore[misc]
    def __init__(self, vllm_config: Any, role: Any, kv_cache_config: Any) -> None:
        super().__init__(vllm_config, role, kv_cache_config)
        parallel = vllm_config.parallel_config
        for name in "decode_context_parallel_size", "prefill_context_parallel_size":
            if getattr(parallel, name) != 1:
                raise ValueError(f"NpulinkConnector needs a {name} of 1")
        self._specs = [next(iter(specs.iter_layer_specs(group.kv_cache_spec)))
                       for group in kv_cache_config.kv_cache_groups]
        for spec in self._specs:
            if type(spec) not in _KNOWN_CACHES or spec.prefix_replay_tokens:
                raise ValueError(f"NpulinkConnector cannot move a cache of {type(spec).__name__}")
        self._scheduler = Scheduler(
            [GroupShape(spec.block_size, getattr(spec, "num_speculative_blocks", None))
             for spec in self._specs],
            keeps_all_tokens=all(type(spec) in _WHOLE_CACHES for spec in self._specs))
        self._worker: Worker | None = None
        self._rank: RankMetadata | None = None

    # The scheduler calls these.

    def set_xfer_handshake_metadata_pp_aware(
            self, metadata: dict[tuple[int, int], RankMetadata]) -> None:
        stages: dict[int, list[tuple[str, int]]] = {}
        for (stage, _), rank in sorted(metadata.items()):
            stages.setdefault(stage, []).append((rank.name, rank.cluster_id))
        self._scheduler.stages = list(stages.values())
        self._scheduler.format = metadata[0, 0].format

    def on_new_request(self, request: Any) -> None:
        self._scheduler.add(request)

    def get_num_new_matched_tokens(self, request: Any,
                                   num_computed_tokens: int) -> tuple[int, bool]:
        tokens = self._scheduler.tokens_to_load(request, num_computed_tokens)
        return tokens, tokens > 0

    def get_loaded_kv_cache_group_ids(self, request: Any) -> tuple[int, ...]:
        """vLLM would otherwise zero their new blocks while the load fills them."""
        return tuple(range(len(self._specs)))

    def update_state_after_alloc(self, request: Any, blocks: Any, num_external_tokens: int) -> None:
        self._scheduler.allocated(request, blocks.get_block_ids(), num_external_tokens)

    def build_connector_meta(self, scheduler_output: Any) -> StepMetadata:
        return StepMetadata(self._scheduler.take_step())

    def request_finished_all_groups(self, request: Any, block_ids: tuple[list[int], ...]
                                    ) -> tuple[bool, dict[str, Any] | None]:
        completed = request.status in (RequestStatus.FINISHED_LENGTH_CAPPED,
                                       RequestStatus.FINISHED_STOPPED)
        return self._scheduler.finished(request, block_ids, completed)

    # Each worker calls these.

    def register_kv_caches(self, kv_caches: dict[str, Any]) -> None:
        config = self._vllm_config
        model, stage = config.model_config, get_pp_group()
        groups = [_caches.Group([kv_caches[name] for name in group.layer_names],
                                isinstance(spec, specs.MambaSpec))
                  for group, spec in zip(self._kv_cache_config.kv_cache_groups, self._specs)]
        layer = next(iter(kv_caches.values()))
        device = (layer[0] if isinstance(layer, (tuple, list)) else layer).device
        endpoint = npulink.Endpoint("auto", device=device.index or 0)
        rank = npulink.KvAxes(
            "block", kv_heads=1 if model.use_mla else model.get_total_num_kv_heads(),
            tp_size=config.parallel_config.tensor_parallel_size,
            tp_rank=get_tensor_model_parallel_rank(), pp_size=stage.world_size,
            pp_rank=stage.rank_in_group, packing=self._packing())

        def gather(own: list[int]) -> list[list[int]]:
            stages = [own] * stage.world_size
            torch.distributed.all_gather_object(stages, own, group=stage.cpu_group)
            return stages

        caches = _caches.register(endpoint, groups, rank, gather)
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

    def _packing(self) -> str:
        """Each family of CPU kernels packs a head's tokens in its own way."""
        if not current_platform.is_cpu():
            return ""
        from vllm.v1.attention.backends.cpu_attn import _get_attn_isa
        return " ".join(sorted({
            _get_attn_isa(spec.dtype, spec.block_size, spec.head_size,
                          self._vllm_config.cache_config.cache_dtype)
            for spec in self._specs if isinstance(spec, specs.AttentionSpec)}))

    def _format(self) -> dict[str, str]:
        """These decide what the bytes of a block mean, beyond the layouts that a claim compares."""
        model, cache = self._vllm_config.model_config, self._vllm_config.cache_config
        groups = [f"{type(spec).__name__} of {spec.block_size}" for spec in self._specs]
        return {"the model": str(model.served_model_name), "the revision": str(model.revision),
                "the quantization": str(model.quantization), "the dtype": str(model.dtype),
                "the cache's dtype": str(cache.cache_dtype),
                "the block size": ", ".join(groups),
                "the attention kernel": f"{current_platform.device_type} {self._packing()}"}
