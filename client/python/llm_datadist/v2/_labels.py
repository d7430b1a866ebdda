"""Keys, as labels that a cache's owner leaves with its daemon and that peers look up there."""

import logging
import threading
from typing import NamedTuple

from llm_datadist import _checks as checks
from llm_datadist._checks import UINT64_MAX
from llm_datadist._engine import Engine
from llm_datadist.status import LLMException, LLMStatusCode, _failure
from llm_datadist.v2.llm_types import BlocksCacheKey, CacheKey, CacheKeyByIdAndIndex

AnyKey = CacheKey | BlocksCacheKey | CacheKeyByIdAndIndex

# Beyond this many rows that are pulled in part, the oldest is forgotten, and keeps its key.
_MAX_UNFINISHED_ROWS = 65_536


class Route(NamedTuple):
    """A restarted peer has the same ids, so the steps of one call all keep to one channel."""

    cluster_id: int
    # 0 for a call of one step, which takes whichever leads to the cluster.
    channel: int = 0


class Location(NamedTuple):
    """A label's value. Cache ids are never used again, so a stale one names nothing."""

    cache_id: int
    row: int = 0
    # 0 if unknown.
    tensors: int = 0
    row_bytes: int = 0
    # The label that ends when all of the row has been pulled, if any.
    consumes: str = ""

    def encode(self) -> bytes:
        return ",".join(map(str, self)).encode()

    @staticmethod
    def decode(value: bytes) -> "Location":
        try:
            cache_id, row, tensors, row_bytes, consumes = value.decode().split(",")[:5]
            return Location(int(cache_id), int(row), int(tensors), int(row_bytes), consumes)
        except ValueError:
            raise _failure(LLMStatusCode.LLM_FAILED, f"the peer's key reads {value!r}") from None


def is_blank(key: CacheKey) -> bool:
    return key.req_id == key.prefix_id == UINT64_MAX


def name_of(key: CacheKey | BlocksCacheKey) -> str:
    if isinstance(key, BlocksCacheKey):
        return f"blocks of model {key.model_id}"
    if (key.req_id == UINT64_MAX) == (key.prefix_id == UINT64_MAX):
        raise checks.invalid(f"{key} must have exactly one of req_id and prefix_id")
    if key.req_id == UINT64_MAX:
        return f"prefix {key.prefix_id} of model {key.model_id}"
    return f"request {key.req_id} of model {key.model_id}"


def name_of_cache(cache_id: int) -> str:
    """Each row cache has this label, which tells the length of its rows."""
    return f"cache {cache_id}"


def name_of_row(cache_id: int, row: int) -> str:
    """A row whose key a pull consumes has this label too, for pulls by id."""
    return f"row {row} of cache {cache_id}"


class PeerCaches:
    """Finds the caches of peers. Nothing is remembered, since a key may be bound again."""

    def __init__(self, engine: Engine, ids_consume_keys: bool) -> None:
        self._engine = engine
        self._ids_consume_keys = ids_consume_keys
        self._lock = threading.Lock()
        # A bit for each tensor that has been pulled.
        self._pulled: dict[tuple[Route, Location], int] = {}

    def resolve(self, cluster_id: int) -> Route:
        return Route(cluster_id, self._engine.resolve(cluster_id))

    def find(self, key: AnyKey, route: Route | None = None) -> tuple[Route, Location]:
        """The location holds only on the route that comes with it."""
        if isinstance(key, CacheKeyByIdAndIndex):
            return route or Route(key.cluster_id), Location(key.cache_id, key.batch_index)
        name = name_of(key)
        route = route or self.resolve(key.cluster_id)
        if location := self._look_up(route, name):
            return route, location
        raise _failure(LLMStatusCode.LLM_KV_CACHE_NOT_EXIST,
                       f'cluster {key.cluster_id} has no cache under the key "{name}"')

    def find_row(self, key: CacheKey | CacheKeyByIdAndIndex,
                 with_length: bool = False) -> tuple[Route, Location]:
        """For a pull, which note_pulled must follow."""
        if isinstance(key, CacheKey) or not (self._ids_consume_keys or with_length):
            return self.find(key)
        route = self.resolve(key.cluster_id)
        if self._ids_consume_keys:
            if keyed := self._look_up(route, name_of_row(key.cache_id, key.batch_index)):
                return route, keyed
        if with_length and (cache := self._look_up(route, name_of_cache(key.cache_id))):
            return route, cache._replace(row=key.batch_index)
        return self.find(key, route)

    def note_pulled(self, route: Route, location: Location, tensors: range) -> None:
        """Consumes the row's key, if it is such a key and these were the last tensors."""
        if not location.consumes:
            return
        with self._lock:
            pulled = self._pulled.pop((route, location), 0)
            pulled |= (1 << tensors.stop) - (1 << tensors.start)
            if pulled.bit_count() < location.tensors:
                self._pulled[route, location] = pulled
                if len(self._pulled) > _MAX_UNFINISHED_ROWS:
                    del self._pulled[next(iter(self._pulled))]
                return
        try:
            self._engine.consume(route, location.consumes, location.encode())
        except LLMException as error:
            # The bytes are in place, so the pull has not failed.
            logging.getLogger("llm_datadist").warning(
                "cluster %d may keep the key %r: %s", route.cluster_id, location.consumes, error)

    def _look_up(self, route: Route, name: str) -> Location | None:
        value = self._engine.look_up(route, name)
        return None if value is None else Location.decode(value)
