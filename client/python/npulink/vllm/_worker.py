"""The connector's half in each worker, which makes the offers and the claims."""

import collections
import concurrent.futures
import dataclasses
import logging
import threading
import time
from collections.abc import Callable
from typing import Any

import npulink
from npulink.vllm._messages import Blocks, Load, Step, Ticket

# Under this name, vLLM's settings for its logs apply.
_log = logging.getLogger("vllm.npulink")

_LINK_SECONDS = 10


@dataclasses.dataclass
class Results:
    sent: set[str] = dataclasses.field(default_factory=set)
    #: The failed loads are among these too.
    loaded: set[str] = dataclasses.field(default_factory=set)
    failed: set[str] = dataclasses.field(default_factory=set)


@dataclasses.dataclass
class _Incoming:
    ticket: Ticket
    stages: list[list[npulink.Peer]] = dataclasses.field(default_factory=list)
    reservations: list[npulink.Reservation] = dataclasses.field(default_factory=list)
    link_error: str = ""

    def unreserve(self) -> None:
        """One that came after its offer was done would wait for the next. This does not wait."""
        for reservation in self.reservations:
            reservation.request_cancel()


class Worker:
    """No method waits for a daemon or a peer, since the engine's step would wait too."""

    def __init__(self, endpoint: npulink.Endpoint, caches: list[tuple[int, npulink.Cache]],
                 blocks: int, timeout: float) -> None:
        """Each cache comes with the number of its group."""
        self._endpoint = endpoint
        self._caches = [cache for _, cache in caches]
        # A kernel may cut each of the scheduler's blocks into several.
        self._splits = [(group, cache.blocks // blocks) for group, cache in caches]
        self._timeout = timeout
        self._linker = concurrent.futures.ThreadPoolExecutor(16, "npulink-link")
        self._incoming: dict[str, concurrent.futures.Future[_Incoming]] = {}

        # The threads that link use the rest too.
        self._lock = threading.Lock()
        self._on_end: dict[npulink.Operation[Any], Callable[[], None]] = {}
        self._results = Results()
        self._counts: collections.Counter[str] = collections.Counter()

    def start(self, step: Step) -> None:
        for request, ticket in step.reservations.items():
            self._incoming[request] = self._linker.submit(self._reserve, ticket)
        for request, load in step.loads.items():
            self._when_linked(request, load)
        for request in step.releases:
            self._when_linked(request, None)
        with self._lock:
            for request, (key, blocks) in step.offers.items():
                self._offer(request, key, blocks)

    def take_results(self) -> Results:
        with self._lock:
            for operation in self._endpoint.finished():
                if operation in self._on_end:
                    self._on_end.pop(operation)()
            results, self._results = self._results, Results()
        return results

    def take_counts(self) -> dict[str, int]:
        with self._lock:
            counts, self._counts = self._counts, collections.Counter()
        return dict(counts)

    def close(self) -> None:
        self._linker.shutdown(wait=False, cancel_futures=True)
        self._endpoint.close()

    def _reserve(self, ticket: Ticket) -> _Incoming:
        incoming = _Incoming(ticket)
        try:
            for ranks in ticket.stages:
                incoming.stages.append([])
                for name, cluster_id in ranks:
                    peer = self._endpoint.link(name, timeout=_LINK_SECONDS)
                    if peer.cluster_id != cluster_id:
                        raise npulink.PeerGoneError(f"the prefill at {name} has been replaced")
                    incoming.stages[-1].append(peer)
                    incoming.reservations += self._endpoint.reserve(ticket.key, peer)
        except npulink.Error as error:
            incoming.link_error = str(error)
        return incoming

    def _when_linked(self, request: str, load: Load | None) -> None:
        def go_on(incoming: _Incoming) -> None:
            with self._lock:
                if load is None:
                    self._release(incoming)
                else:
                    self._load(request, load, incoming)

        if request in self._incoming:
            self._incoming.pop(request).add_done_callback(lambda linked: go_on(linked.result()))
        else:
            # Its parameters could not even be read.
            go_on(_Incoming(Ticket("", [], {})))

    def _load(self, request: str, load: Load, incoming: _Incoming) -> None:
        began = time.monotonic()
        blocks, skipped = self._kernel_blocks(load.groups)

        def end(failure: object) -> None:
            self._results.loaded.add(request)
            if not failure:
                incoming.unreserve()
                self._counts["loads"] += 1
                self._counts["load_microseconds"] += round((time.monotonic() - began) * 1e6)
                self._counts["loaded_bytes"] += sum(
                    len(ids) * cache.block_bytes * len(cache.tensors)
                    for ids, cache in zip(blocks, self._caches))
                return
            _log.error("npulink cannot load request %r: %r", request, str(failure))
            self._results.failed.add(request)
            self._counts["failed_loads"] += 1
            self._release(incoming)

        if load.refusal or incoming.link_error:
            return end(load.refusal or incoming.link_error)
        try:
            claim = self._endpoint.claim(
                incoming.ticket.key, incoming.stages, self._caches, blocks, skipped_blocks=skipped,
                timeout=self._timeout)
        except npulink.Error as error:
            return end(error)

        def on_end() -> None:
            # The engine must not go on with blocks that the daemon may still write to.
            if isinstance(claim.error, npulink.UnfencedError):
                raise claim.error
            end(claim.error)

        self._on_end[claim] = on_end

    def _release(self, incoming: _Incoming) -> None:
        try:
            self._endpoint.release(incoming.ticket.key, sum(incoming.stages, []))
        except npulink.Error as error:
            _log.warning("npulink cannot release prefill's blocks: %r", str(error))
        incoming.unreserve()

    def _offer(self, request: str, key: str, groups: list[Blocks]) -> None:
        blocks, skipped = self._kernel_blocks(groups)

        def end(failure: object) -> None:
            self._results.sent.add(request)
            self._counts["unclaimed_offers" if failure else "claimed_offers"] += 1
            if failure:
                _log.info("npulink did not hand request %r over: %r", request, str(failure))

        try:
            offer = self._endpoint.offer(key, self._caches, blocks, skipped_blocks=skipped,
                                         lease=self._timeout)
        except npulink.Error as error:
            return end(error)
        self._on_end[offer] = lambda: end(offer.error)

    def _kernel_blocks(self, groups: list[Blocks]) -> tuple[list[list[int]], list[int]]:
        """Gives each cache's blocks, and how many it skips."""
        return ([[block * split + part for block in groups[group].ids for part in range(split)]
                 for group, split in self._splits],
                [groups[group].skipped * split for group, split in self._splits])
