"""An instance's own caches: the keys that name them, and how long allocated ones live."""

import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from llm_datadist import _checks as checks
from llm_datadist._engine import Engine
from llm_datadist.status import LLMStatusCode, _failure
from llm_datadist.v2 import _labels as labels
from llm_datadist.v2._labels import Location
from llm_datadist.v2.llm_types import BlocksCacheKey, Cache, CacheDesc, CacheKey, Placement

# One for each row, or one for all blocks.
Keys = Sequence[CacheKey | BlocksCacheKey]


@dataclass
class _Record:
    has_rows: bool
    # None for a registered cache.
    pool: Placement | None = None
    pool_bytes: int = 0
    deallocated: bool = False
    keys: set[str] = field(default_factory=set)


def _rows_by_name(description: CacheDesc, keys: Keys) -> dict[str, int]:
    if len(keys) > max(description.shape[0], 0):
        raise checks.invalid(f"there are {len(keys)} keys for {description.shape[0]} rows")
    rows: dict[str, int] = {}
    for row, key in enumerate(keys):
        if isinstance(key, CacheKey) and labels.is_blank(key):
            continue
        if rows.setdefault(labels.name_of(key), row) != row:
            raise checks.invalid(f"{key} is given twice")
    return rows


class OwnCaches:
    """Thread-safe. A pool only limits how much may be allocated; it reserves nothing."""

    def __init__(self, engine: Engine, pools: dict[Placement, int]) -> None:
        self._engine = engine
        self._free_bytes = dict(pools)
        self._lock = threading.Lock()
        self._records: dict[int, _Record] = {}
        self._bound: dict[str, Location] = {}
        self._consumed: deque[str] = deque()

    def register(self, description: CacheDesc, addresses: list[int], keys: Keys,
                 blocks: bool, remote_accessible: bool) -> Cache:
        """Takes over keys that are already bound."""
        rows = _rows_by_name(description, keys)
        with self._changing():
            cache_id = self._engine.register(description._for_engine(), addresses,
                                             remote_accessible)
            cache = Cache(cache_id, description, addresses, blocks)
            return self._add(cache, _Record(has_rows=not blocks), keys, rows)

    def unregister(self, cache_id: int) -> None:
        with self._changing():
            record = self._records.get(cache_id)
            if record is None:
                return
            self._engine.unregister(cache_id)
            self._unbind_all(record)
            if record.pool is None:
                self._release(cache_id)

    def allocate(self, description: CacheDesc, keys: Keys, blocks: bool) -> Cache:
        rows = _rows_by_name(description, keys)
        pool = description.placement
        if pool not in self._free_bytes:
            option = "host_mem_pool_cfg" if pool == Placement.HOST else "mem_pool_cfg"
            raise checks.invalid(f"there is no {pool.name} pool; set LLMConfig.{option}")
        size = description.size * description.num_tensors
        with self._changing():
            if taken := rows.keys() & self._bound.keys():
                raise checks.invalid(f'the key "{min(taken)}" is already bound')
            if size > self._free_bytes[pool]:
                raise _failure(LLMStatusCode.LLM_OUT_OF_MEMORY,
                               f"the cache needs {size} bytes, and the {pool.name} pool has "
                               f"{self._free_bytes[pool]} left")
            cache_id, addresses = self._engine.allocate(description._for_engine(),
                                                        pool == Placement.HOST)
            self._free_bytes[pool] -= size
            cache = Cache(cache_id, description, addresses, blocks)
            return self._add(cache, _Record(not blocks, pool, size), keys, rows)

    def deallocate(self, cache: Cache) -> None:
        """A row cache lives on until its keys are gone."""
        with self._changing():
            record = self._records.get(cache.cache_id)
            if record is None or record.pool is None:
                return
            cache.tensor_addrs = []
            if not record.has_rows:
                self._unbind_all(record)
            record.deallocated = True
            if not record.keys:
                self._release(cache.cache_id)

    def remove_key(self, key: CacheKey) -> None:
        if not self._free_bytes:
            raise _failure(LLMStatusCode.LLM_FEATURE_NOT_ENABLED,
                           "only allocated caches' keys can be removed, and there is no pool")
        if labels.is_blank(key):
            return
        name = labels.name_of(key)
        with self._changing():
            if name in self._bound and self._records[self._bound[name].cache_id].pool is not None:
                self._unbind(name)

    @contextmanager
    def _changing(self) -> Iterator[None]:
        """Takes the lock, and catches up with the keys that peers have consumed."""
        # A forked child is turned away before the lock, which a thread of its parent may have held.
        self._engine.check_usable()
        with self._lock:
            # A name stays here until it has been dealt with, since that needs the daemon.
            self._consumed += self._engine.take_consumed()
            while self._consumed:
                name = self._consumed[0]
                if name in self._bound and self._bound[name].consumes:
                    self._unbind(name)
                self._consumed.popleft()
            yield

    def _add(self, cache: Cache, record: _Record, keys: Keys, rows: dict[str, int]) -> Cache:
        self._records[cache.cache_id] = record
        whole = Location(cache.cache_id, 0, cache._tensors, cache._row_bytes)
        try:
            if record.has_rows:
                self._engine.publish(labels.name_of_cache(cache.cache_id), whole.encode())
            for name, row in rows.items():
                key = keys[row]
                once = (record.pool is not None and isinstance(key, CacheKey)
                        and key.req_id != checks.UINT64_MAX)
                self._bind(name, whole._replace(row=row, consumes=name if once else ""))
        except BaseException:
            self._unbind_all(record)
            self._release(cache.cache_id)
            raise
        return cache

    def _bind(self, name: str, location: Location) -> None:
        # Peers see the old value or the new one, and never none.
        self._engine.publish(name, location.encode())
        if name in self._bound:
            self._forget(name)
        self._bound[name] = location
        self._records[location.cache_id].keys.add(name)
        if location.consumes:
            self._engine.publish(labels.name_of_row(location.cache_id, location.row),
                                 location.encode())

    def _unbind(self, name: str) -> None:
        self._engine.retract(name)
        self._forget(name)

    def _unbind_all(self, record: _Record) -> None:
        for name in list(record.keys):
            self._unbind(name)

    def _forget(self, name: str) -> None:
        location = self._bound[name]
        if location.consumes:
            self._engine.retract(labels.name_of_row(location.cache_id, location.row))
        del self._bound[name]
        record = self._records[location.cache_id]
        record.keys.remove(name)
        if record.deallocated and not record.keys:
            self._release(location.cache_id)

    def _release(self, cache_id: int) -> None:
        record = self._records.pop(cache_id)
        if record.pool is None:
            self._engine.unregister(cache_id)
        else:
            self._free_bytes[record.pool] += record.pool_bytes
            self._engine.deallocate(cache_id)
        if record.has_rows:
            self._engine.retract(labels.name_of_cache(cache_id))
