"""The workers' counts, for vLLM's log and its Prometheus page."""

from typing import Any

from vllm.distributed.kv_transfer.kv_connector.v1.metrics import (
    KVConnectorPromMetrics, KVConnectorStats)

COUNTS = {
    "loads": "Loads of a request's cache that succeeded, for each rank",
    "failed_loads": "Loads that failed, for each rank",
    "loaded_bytes": "Bytes of the loads that succeeded",
    "load_microseconds": "Time from the start of those loads until the engine saw their end",
    "claimed_offers": "Offers that decode has claimed, for each rank",
    "unclaimed_offers": "Offers that were released, expired or lost, for each rank",
}


class Statistics(KVConnectorStats):  # type: ignore[misc]
    data: dict[str, int]

    def reset(self) -> None:
        self.data = {}

    def aggregate(self, other: "Statistics") -> "Statistics":
        self.data = {name: self.data.get(name, 0) + other.data.get(name, 0)
                     for name in {*self.data, *other.data}}
        return self

    def reduce(self) -> dict[str, int]:
        return dict(sorted(self.data.items()))

    def is_empty(self) -> bool:
        return not self.data


class Metrics(KVConnectorPromMetrics):  # type: ignore[misc]
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        families = {name: self._counter_cls(name=f"vllm:npulink_{name}", documentation=meaning,
                                            labelnames=self._labelnames)
                    for name, meaning in COUNTS.items()}
        self._counters = {(name, engine): family.labels(*labels)
                          for name, family in families.items()
                          for engine, labels in self.per_engine_labelvalues.items()}

    def observe(self, transfer_stats_data: dict[str, int], engine_idx: int = 0) -> None:
        for name, count in transfer_stats_data.items():
            self._counters[name, engine_idx].inc(count)
