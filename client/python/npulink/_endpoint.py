"""One party to transfers, its caches and its links."""

import os
import secrets
import threading
import weakref
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from npulink import _axes, _core, _layout, _tensors
from npulink._arguments import (
    TIMEOUT, Blocks, block_lists, for_each_cache, layer_count, milliseconds, number, numbers,
    payload_bytes, text)
from npulink._axes import KvAxes
from npulink._errors import (
    AlreadyExistsError, Error, InvalidArgumentError, StateError, UnfencedError)
from npulink._finished import FinishedOperations
from npulink._layout import KvLayout
from npulink._operations import Claim, Offer, Operation, Release, Reservation, Transfer
from npulink._peer import Peer, interruptibly
from npulink._tensors import Tensor

_Self = TypeVar("_Self", bound="Endpoint")
_Operation = TypeVar("_Operation", bound=Operation[Any])
_Peers = Peer | int | Sequence[Peer | int]
_Loans = list[_tensors.Loan]

_RESERVATION_TIMEOUT = 3600.0

# Memory that a frozen daemon may yet write to is never given back.
_unfenced: list[_Loans] = []

# The endpoints of a process share one session with each daemon, which ends with the last of them.
_sessions: weakref.WeakValueDictionary[bytes, _core.Session] = weakref.WeakValueDictionary()


class Cache:
    """Registered tensors of equally many, equally large blocks. Endpoint.register makes one.

    It stays registered, and its tensors stay alive, until it or its endpoint is closed.
    """

    def __init__(self, endpoint: "Endpoint", id: int, tensors: tuple[Any, ...],
                 layout: KvLayout | KvAxes | None) -> None:
        if isinstance(layout, KvAxes):
            layout, parts = _axes.split(layout, tensors)
        else:
            parts = [_axes.Part(tensor, _tensors.borrow(f"tensor {index}", tensor))
                     for index, tensor in enumerate(tensors)]
        loans = [part.loan for part in parts]
        for index, loan in enumerate(loans):
            _tensors.check_blocks(f"tensor {index}", loan)
        if not loans:
            raise InvalidArgumentError("a cache needs at least one tensor")
        sizes = [(loan.shape[0], _tensors.block_bytes(loan)) for loan in loans]
        for index, size in enumerate(sizes):
            if size != sizes[0]:
                raise InvalidArgumentError(
                    f"tensor {index} has {size[0]} blocks of {size[1]} bytes, but tensor 0 has "
                    f"{sizes[0][0]} of {sizes[0][1]}; register each size as a cache of its own")
        self._block_stride = _tensors.block_stride(loans[0])
        if any(_tensors.block_stride(loan) != self._block_stride for loan in loans):
            raise InvalidArgumentError("the tensors' blocks lie at different distances; register "
                                       "each stride as a cache of its own")
        #: What peers call it in a pull or a push.
        self.id = id
        self.tensors = tensors
        #: With KvAxes, this is the layout that they gave.
        self.layout = layout
        self.blocks, self.block_bytes = sizes[0]
        self._fields = None if layout is None else _layout.describe(
            layout, [part.tensor for part in parts], loans)
        self._tensor_count = len(loans)
        self._endpoint = endpoint
        self._loans = loans
        # It is held while the id is given up, so that a late close never hits its next holder.
        self._closing = threading.RLock()

    def close(self) -> None:
        """Cancels the work that uses it, and returns when its memory is fenced."""
        if not _core.in_forked_child():
            with self._closing:
                if self._is_open():
                    self._endpoint._native.unregister(self.id)
                    self._endpoint._loans.pop(self.id, None)
        self._loans = []

    def __enter__(self) -> "Cache":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return (f"<npulink.Cache {self.id}: {self._tensor_count} tensors of {self.blocks} blocks "
                f"of {self.block_bytes} bytes>")

    def _is_open(self) -> bool:
        return self._endpoint._loans.get(self.id) is self._loans


class Endpoint:
    """One party to transfers, on one device.

    `name` is an `ip:port` of this node for others to link to; no port is bound. With
    "auto", a free one is chosen, and the attribute `name` has it. `cluster_id` is what linked peers
    call it, and is random unless given. The daemon is at `socket`, else at $NPULINK_SOCKET, else at
    /run/npulink/npulink.sock.
    """

    def __init__(self, name: str = "", *, device: int = 0, cluster_id: int | None = None,
                 socket: str | os.PathLike[str] = "") -> None:
        self.name = name
        self.device = number("device", device, bits=31)
        self.cluster_id = (secrets.randbits(63) if cluster_id is None
                           else number("cluster_id", cluster_id))
        text("name", name)
        session = _session_at(os.fsencode(socket))
        for tries_left in reversed(range(100)):
            if name == "auto":
                ip = session.node_address().rpartition(":")[0] or "127.0.0.1"
                self.name = f"{ip}:{32768 + secrets.randbelow(32768)}"
            try:
                self._native = _core.Endpoint(session, self.device, self.cluster_id,
                                              text("name", self.name))
                break
            except AlreadyExistsError:
                if name != "auto" or not tries_left:
                    raise
        self._finished = FinishedOperations()
        self._session: _core.Session | None = session
        self._loans: dict[int, _Loans] = {}
        self._newest_id = 0
        self._ids = threading.Lock()
        # This also runs at exit, before Python frees the tensors.
        self._closer = weakref.finalize(self, _close, self._native, self._loans)

    def close(self) -> None:
        """Cancels its work, drops its links and caches, and returns when its memory is fenced."""
        self._session = None
        # Not through the finalizer, which would let a second thread return at once.
        _close(self._native, self._loans)
        self._closer.detach()

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<npulink.Endpoint {self.name!r}, device {self.device}, cluster {self.cluster_id}>"

    def allocate(self, shape: int | Sequence[int], dtype: object = "uint8") -> Tensor:
        """A zero-copy tensor, not yet filled or registered. `dtype` may be NumPy's or torch's."""
        if self._session is None:
            raise StateError("the endpoint is closed")
        return Tensor(self._session, shape if isinstance(shape, Iterable) else [shape], dtype)

    def allocate_cache(self, layout: KvLayout, blocks: int, *, id: int | None = None) -> Cache:
        """Allocates and registers this rank's tensors of the layout."""
        shape = (number("blocks", blocks, least=1), *layout.block_shape)
        count = layout.layers * layout.tensors_per_layer
        tensors = [self.allocate(shape, layout.element_type) for _ in range(count)]
        return self.register(tensors, layout, id=id)

    def register(self, tensors: Any, layout: KvLayout | KvAxes | None = None, *,
                 id: int | None = None, remote_accessible: bool = True) -> Cache:
        """Lets transfers reach a tensor, or a list of them. The first axis of each counts blocks.

        Hand-overs need the layout, and a pull or a push compares it if both ends have one. Unless
        they are given, ids count from 1. Without `remote_accessible`, peers reach the cache only
        through offers. With KvAxes, the axes may have any order, and the layout follows from them.
        """
        if _tensors.is_tensor(tensors) or not isinstance(tensors, Iterable):
            tensors = [tensors]
        cache = Cache(self, 0, tuple(tensors), layout)
        with self._ids:
            while id is None:
                self._newest_id += 1
                id = None if self._newest_id in self._loans else self._newest_id
            cache.id = number("id", id)
            if self._loans.setdefault(cache.id, cache._loans) is not cache._loans:
                raise AlreadyExistsError(f"cache {id} is registered already; close it first")
        try:
            self._native.register(cache.id, [loan.address for loan in cache._loans], cache.blocks,
                                  cache.block_bytes, cache._block_stride, bool(remote_accessible),
                                  cache._fields)
        except Error:
            self._loans.pop(cache.id, None)
            raise
        return cache

    def link(self, name: str = "", *, cluster_id: int | None = None,
             timeout: float = TIMEOUT) -> Peer:
        """Links to the endpoint of that name, unless it is linked. The link serves both ends.

        In place of a name, `cluster_id` finds a named endpoint of this node. If npulinkd runs with
        --etcd, it finds one of any node, and waits for one that is not there yet.
        """
        encoded, timeout_ms = text("name", name), milliseconds("timeout", timeout)
        if bool(name) == (cluster_id is not None):
            raise InvalidArgumentError("link takes either a name or a cluster_id")
        wanted = 0 if cluster_id is None else number("cluster_id", cluster_id)
        return Peer(self, name,
                    *interruptibly(lambda: self._native.link(wanted, encoded, timeout_ms)))

    def pull(self, peer: Peer | int, remote_cache: int, remote_blocks: Blocks, cache: Cache,
             blocks: Blocks, *, tensors: range | None = None, timeout: float = TIMEOUT,
             checksum: bool = False) -> Transfer:
        """Starts to copy blocks of the peer's cache into these, in all tensors or in `tensors`."""
        return self._transfer(False, peer, cache, blocks, remote_cache, remote_blocks, tensors,
                              timeout, checksum)

    def push(self, peer: Peer | int, cache: Cache, blocks: Blocks, remote_cache: int,
             remote_blocks: Blocks, *, tensors: range | None = None, timeout: float = TIMEOUT,
             checksum: bool = False) -> Transfer:
        """Starts to copy these blocks into the peer's cache, in all tensors or in `tensors`."""
        return self._transfer(True, peer, cache, blocks, remote_cache, remote_blocks, tensors,
                              timeout, checksum)

    def offer(self, key: str, cache: Cache | Sequence[Cache], blocks: Blocks | Sequence[Blocks], *,
              lease: float = TIMEOUT, ready_layers: int | None = None,
              skipped_blocks: int | Sequence[int] = 0, claimants: int = 1, growing: bool = False,
              payload: bytes = b"") -> Offer:
        """Lets linked peers claim the blocks by the key. Keep them as they are until it ends.

        `blocks` and `skipped_blocks` may have an entry for each cache. With `ready_layers`, claims
        read only so many layers until Offer.set_ready gives more. With `growing`, Offer.extend adds
        blocks until Offer.finish.
        """
        return self._started(Offer, key, self._native.offer(
            text("key", key), self._described(cache, blocks, skipped_blocks),
            milliseconds("lease", lease), layer_count("ready_layers", ready_layers),
            number("claimants", claimants, bits=32, least=1), bool(growing),
            payload_bytes(payload)))

    def claim(self, key: str, sources: _Peers | Sequence[Sequence[Peer | int]],
              cache: Cache | Sequence[Cache], blocks: Blocks | Sequence[Blocks], *,
              skipped_blocks: int | Sequence[int] = 0, partial: bool = False,
              timeout: float = TIMEOUT, checksum: bool = False, keep_offer: bool = False,
              priority: int = 0) -> Claim:
        """Starts to fetch what is, or will be, offered under the key into these blocks.

        `sources` has all the ranks that offer, in the order of their tp_rank, or such a list for
        each pipeline stage. `skipped_blocks` leaves out the request's first blocks, and `partial`
        those after `blocks`. With `keep_offer`, the offer goes on until it is released. On
        each link, claims with a higher `priority` read first.
        """
        return self._started(Claim, key, self._native.claim(
            text("key", key), self._ids_of_all(sources), len(_stages(sources)),
            self._described(cache, blocks, skipped_blocks), milliseconds("timeout", timeout),
            bool(checksum), bool(keep_offer), bool(partial), number("priority", priority, bits=31)))

    def reserve(self, key: str, sources: _Peers | Sequence[Sequence[Peer | int]], *,
                timeout: float = _RESERVATION_TIMEOUT) -> list[Reservation]:
        """Says that this end will claim. While it lives, the sources' leases cannot run out."""
        return [self._started(Reservation, key, self._native.reserve(
            source, text("key", key), milliseconds("timeout", timeout)))
            for source in self._ids_of_all(sources)]

    def release(self, key: str, sources: _Peers | Sequence[Sequence[Peer | int]], *,
                timeout: float = TIMEOUT) -> list[Release]:
        """Gives up a claimant's turn at the sources' offers, made or to come."""
        return [self._started(Release, key, self._native.release(
            source, text("key", key), milliseconds("timeout", timeout)))
            for source in self._ids_of_all(sources)]

    def reject(self, key: str) -> None:
        """Says that this end will not offer under the key, so that its claims fail at once."""
        self._native.reject(text("key", key))

    def finished(self) -> list[Operation[Any]]:
        """The operations that have ended since the last call. It does not wait."""
        return self._finished.take(self)

    def _started(self, kind: type[_Operation], key: str | None,
                 native: _core.Operation) -> _Operation:
        operation = kind(self, native, key)
        self._finished.watch(operation)
        return operation

    def _transfer(self, push: bool, peer: Peer | int, cache: Cache, blocks: Blocks,
                  remote_cache: int, remote_blocks: Blocks, tensors: range | None,
                  timeout: float, checksum: bool) -> Transfer:
        local = self._own(cache).id, numbers("blocks", blocks)
        remote = number("remote_cache", remote_cache), numbers("remote_blocks", remote_blocks)
        if len(local[1]) != len(remote[1]):
            raise InvalidArgumentError(
                f"blocks has {len(local[1])} entries, but remote_blocks has {len(remote[1])}")
        count = cache._tensor_count
        chosen = range(count) if tensors is None else tensors
        if not (isinstance(chosen, range) and chosen.step == 1
                and 0 <= chosen.start < chosen.stop <= count):
            raise InvalidArgumentError(
                f"tensors must be a range within range({count}), with step 1, not {chosen!r}")
        source, destination = (local, remote) if push else (remote, local)
        return self._started(Transfer, None, self._native.transfer(
            push, self._ids_of(peer), *source, *destination, chosen.start, len(chosen),
            tensors is None, cache.block_bytes, milliseconds("timeout", timeout), bool(checksum)))

    def _ids_of_all(self, peers: _Peers | Sequence[Sequence[Peer | int]]) -> list[tuple[int, int]]:
        return [self._ids_of(peer) for stage in _stages(peers) for peer in stage]

    def _ids_of(self, peer: Peer | int) -> tuple[int, int]:
        if not isinstance(peer, Peer):
            return number("a peer's cluster id", peer), 0
        if peer._endpoint is not self:
            raise InvalidArgumentError(f"{peer} belongs to another endpoint; link from this one")
        return peer._ids

    def _own(self, cache: Cache) -> Cache:
        if not isinstance(cache, Cache):
            raise TypeError(f"cache must be an npulink.Cache, not {type(cache).__name__}")
        if cache._endpoint is not self:
            raise InvalidArgumentError(f"cache {cache.id} belongs to another endpoint")
        if not cache._is_open():
            raise StateError(f"cache {cache.id} is closed")
        return cache

    def _described(self, caches: Cache | Sequence[Cache], blocks: Blocks | Sequence[Blocks],
                   skipped: int | Sequence[int]
                   ) -> list[tuple[int, dict[str, object], list[int], int]]:
        listed = caches if isinstance(caches, Sequence) else [caches]
        skips = numbers("skipped_blocks", skipped if isinstance(skipped, Sequence) else [skipped])
        described = []
        for cache, own_blocks, skip in zip(
                map(self._own, listed), for_each_cache("blocks", block_lists(blocks), len(listed)),
                for_each_cache("skipped_blocks", skips, len(listed))):
            if cache._fields is None:
                raise InvalidArgumentError(
                    f"a hand-over needs a layout; register cache {cache.id} with a KvLayout")
            described.append((cache.id, cache._fields, own_blocks, skip))
        return described


def _stages(peers: Any) -> Sequence[Sequence[Peer | int]]:
    if not isinstance(peers, Sequence):
        return [[peers]]
    if not any(isinstance(stage, (list, tuple)) for stage in peers):
        return [peers]
    if any(not isinstance(stage, (list, tuple)) or len(stage) != len(peers[0]) for stage in peers):
        raise InvalidArgumentError("each stage of sources must list equally many ranks")
    return peers


def _session_at(socket: bytes) -> _core.Session:
    if not socket:
        socket = os.environb.get(b"NPULINK_SOCKET", b"")
    key = os.path.abspath(socket) if socket else socket
    # If two threads attach at once, one session is dropped again.
    return _sessions.get(key) or _sessions.setdefault(key, _core.Session(socket))


def _close(native: _core.Endpoint, loans: dict[int, _Loans]) -> None:
    if _core.in_forked_child():
        return
    try:
        native.close()
    except UnfencedError:
        _unfenced.extend(list(loans.values()))
        raise
    loans.clear()
