"""The class, with Mooncake's names for its methods and their arguments."""

import atexit
import concurrent.futures
import ctypes
import dataclasses
import enum
import functools
import itertools
import logging
import os
import re
import secrets
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec

from npulink import _mooncake
from npulink._arguments import milliseconds
from npulink._errors import (
    AlreadyExistsError, Error, ExpiredError, InvalidArgumentError, StateError)
from npulink.mooncake import _names

_log = logging.getLogger("npulink.mooncake")
_Arguments = ParamSpec("_Arguments")
_Numbers = Sequence[int]

_FAILED, _TIMED_OUT, _NOT_REGISTERED, _OVERLAPPED = -1, -2, -3, -7
_ASYNC_THREADS = 32


class TransferOpcode(enum.IntEnum):
    Read = 0
    Write = 1


@dataclasses.dataclass
class TransferNotify:
    name: str = ""
    msg: str = ""


def _fails_as(code: int) -> Callable[[Callable[_Arguments, int]], Callable[_Arguments, int]]:
    """Mooncake returns a code and logs the cause, where npulink raises."""
    def decorate(method: Callable[_Arguments, int]) -> Callable[_Arguments, int]:
        @functools.wraps(method)
        def call(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> int:
            try:
                return method(*arguments, **keywords)
            except Error as error:
                _log.error("%s: %r", method.__name__, str(error))
                return code
        return call
    return decorate


def _with_opcode(method: Callable[..., int], opcode: TransferOpcode) -> Callable[..., int]:
    """The fifth argument is the transport's hint."""
    def call(self: object, *arguments: Any, **keywords: Any) -> int:
        return method(self, *arguments[:4], opcode=opcode, **keywords)
    return call


class TransferEngine:
    """Any thread may call it. `transport_hint` and `location` have no effect."""

    def __init__(self) -> None:
        self._opened: _mooncake.Engine | None = None
        self._port = 0
        # Mooncake reads this as C's atoi does.
        seconds = re.match(r"\s*\+?(\d*)", os.environ.get("MC_TRANSFER_TIMEOUT", "30"))
        self._seconds = max(5, int(seconds[1][:9] or 0) if seconds else 0)
        self._memory_lock = threading.Lock()
        # These are the length and the handle of what is registered at each address.
        self._regions: dict[int, tuple[int, int]] = {}
        self._pool = concurrent.futures.ThreadPoolExecutor(_ASYNC_THREADS, "npulink-mooncake")
        self._batch_ids = itertools.count(1)
        self._batches: dict[int, concurrent.futures.Future[int]] = {}

    @_fails_as(_FAILED)
    def initialize(self, local_hostname: str, metadata_server: str, protocol: str,
                   device_name: str | None) -> int:
        """No metadata server is asked, and the daemon chooses the protocol and the devices."""
        host, port = _names.split(local_hostname)
        chooses = metadata_server == "P2PHANDSHAKE"
        for tries_left in reversed(range(100 if chooses else 1)):
            port = 32768 + secrets.randbelow(32768) if chooses else port
            try:
                self._opened = _mooncake.Engine(f"{host}:{port}")
                break
            except AlreadyExistsError:
                if not tries_left:
                    raise
        self._port = port
        self._regions.clear()
        _open_engines.add(self)
        return 0

    def initialize_ext(self, local_hostname: str, metadata_server: str, protocol: str,
                       device_name: str | None, metadata_type: str) -> int:
        return self.initialize(local_hostname, metadata_server, protocol, device_name)

    def get_rpc_port(self) -> int:
        """With the host, this names the engine to its peers. No port is bound."""
        return self._port

    def register_memory(self, buffer_addr: int, capacity: int, location: str = "*") -> int:
        return self.batch_register_memory([buffer_addr], [capacity])

    @_fails_as(_FAILED)
    def batch_register_memory(self, buffer_addresses: _Numbers, capacities: _Numbers,
                              location: str = "*") -> int:
        """Registers all or none."""
        if len(buffer_addresses) != len(capacities) or 0 in capacities:
            raise InvalidArgumentError("each address needs a capacity above 0")
        new = list(zip(map(int, buffer_addresses), map(int, capacities)))
        with self._memory_lock:
            ranges = sorted([*new, *((at, length) for at, (length, _) in self._regions.items())])
            for (address, length), (following, _) in zip(ranges, ranges[1:]):
                if address + length > following:
                    _log.error("the memory at %#x overlaps that at %#x", address, following)
                    return _OVERLAPPED
            try:
                for address, length in new:
                    self._regions[address] = length, self._engine.register(address, length)
            except BaseException:
                self._unregister([address for address, _ in new])
                raise
        return 0

    def unregister_memory(self, buffer_addr: int) -> int:
        return self.batch_unregister_memory([buffer_addr])

    @_fails_as(_FAILED)
    def batch_unregister_memory(self, buffer_addresses: _Numbers) -> int:
        """Returns when no transfer touches the memory any more."""
        with self._memory_lock:
            known = all(int(address) in self._regions for address in buffer_addresses)
            self._unregister(buffer_addresses)
        return 0 if known else _NOT_REGISTERED

    @_fails_as(0)
    def allocate_managed_buffer(self, length: int) -> int:
        """The memory is registered, and moves with no staging copy."""
        address = _mooncake.allocate(max(length, 1))
        if self.register_memory(address, max(length, 1)) == 0:
            return address
        _mooncake.free(address)
        return 0

    @_fails_as(_FAILED)
    def free_managed_buffer(self, buffer_addr: int, length: int) -> int:
        if (code := self.unregister_memory(buffer_addr)) == 0:
            _mooncake.free(buffer_addr)
        return code

    def write_bytes_to_buffer(self, dest_address: int, src: bytes | str, length: int) -> int:
        data = src.encode() if isinstance(src, str) else bytes(src)
        ctypes.memmove(dest_address, data, min(length, len(data)))
        return 0

    def read_bytes_from_buffer(self, source_address: int, length: int) -> bytes:
        return ctypes.string_at(source_address, length)

    @_fails_as(_FAILED)
    def batch_transfer_sync(self, target_hostname: str, buffers: _Numbers,
                            peer_buffer_addresses: _Numbers, lengths: _Numbers,
                            opcode: TransferOpcode, notify: TransferNotify | None = None,
                            transport_hint: str = "") -> int:
        peer, deadline = _names.endpoint(target_hostname), self._deadline(lengths)
        self._engine.transfer(peer, opcode == TransferOpcode.Read, buffers, peer_buffer_addresses,
                              lengths, _left_ms(deadline))
        if notify is not None:
            self._engine.notify(peer, notify.name, notify.msg, _left_ms(deadline))
        return 0

    def transfer_sync(self, target_hostname: str, buffer: int, peer_buffer_address: int,
                      length: int, opcode: TransferOpcode, notify: TransferNotify | None = None,
                      transport_hint: str = "") -> int:
        return self.batch_transfer_sync(target_hostname, [buffer], [peer_buffer_address], [length],
                                        opcode, notify)

    @_fails_as(0)
    def batch_transfer_async(self, target_hostname: str, buffers: _Numbers,
                             peer_buffer_addresses: _Numbers, lengths: _Numbers,
                             opcode: TransferOpcode, transport_hint: str = "") -> int:
        """Gives the batch's id, or 0 if the peer cannot be reached."""
        if not len(buffers) == len(peer_buffer_addresses) == len(lengths):
            raise InvalidArgumentError("the lists of addresses and lengths differ in their sizes")
        engine, peer = self._engine, _names.endpoint(target_hostname)
        deadline = self._deadline(lengths)
        engine.connect(peer, _left_ms(deadline))
        lists = list(buffers), list(peer_buffer_addresses), list(lengths)

        def run() -> int:
            try:
                engine.transfer(peer, opcode == TransferOpcode.Read, *lists, _left_ms(deadline))
            except (Error, TypeError) as error:
                _log.error("batch_transfer_async: %r", str(error))
                return _TIMED_OUT if isinstance(error, ExpiredError) else _FAILED
            return 1

        batch = next(self._batch_ids)
        self._batches[batch] = self._pool.submit(run)
        return batch

    def transfer_submit_write(self, target_hostname: str, buffer: int, peer_buffer_address: int,
                              length: int, transport_hint: str = "") -> int:
        return self.batch_transfer_async(target_hostname, [buffer], [peer_buffer_address], [length],
                                         TransferOpcode.Write)

    transfer_sync_read = _with_opcode(transfer_sync, TransferOpcode.Read)
    transfer_sync_write = _with_opcode(transfer_sync, TransferOpcode.Write)
    batch_transfer_sync_read = _with_opcode(batch_transfer_sync, TransferOpcode.Read)
    batch_transfer_sync_write = _with_opcode(batch_transfer_sync, TransferOpcode.Write)
    batch_transfer_async_read = _with_opcode(batch_transfer_async, TransferOpcode.Read)
    batch_transfer_async_write = _with_opcode(batch_transfer_async, TransferOpcode.Write)

    TransferOpcode = TransferOpcode

    def transfer_check_status(self, batch_id: int) -> int:
        """Gives 0 while it runs. Then, once: 1 if it is done, -2 if it timed out, or else -1."""
        batch = self._batches.get(batch_id)
        return 0 if batch is not None and not batch.done() else self._wait(batch_id)

    def get_batch_transfer_status(self, batch_ids: _Numbers) -> int:
        """Waits for all of them, even if one fails, so that no byte moves afterwards."""
        return 0 if {self._wait(batch) for batch in set(batch_ids)} <= {1} else _FAILED

    @_fails_as(_FAILED)
    def send_probe(self, peer_server_name: str) -> int:
        self._engine.connect(_names.endpoint(peer_server_name), self._seconds * 1000)
        return 0

    def get_notifies(self) -> list[TransferNotify]:
        return [TransferNotify(*texts) for texts in self._engine.take_notifies()]

    @property
    def _engine(self) -> _mooncake.Engine:
        if self._opened is None:
            raise StateError("the engine is not initialised; call initialize first")
        return self._opened

    def _deadline(self, lengths: _Numbers) -> float:
        return time.monotonic() + self._seconds + sum(map(int, lengths)) / 1e9

    def _wait(self, batch_id: int) -> int:
        batch = self._batches.pop(batch_id, None)
        return _FAILED if batch is None else batch.result()

    def _unregister(self, addresses: _Numbers) -> None:
        for address in map(int, addresses):
            if address in self._regions:
                self._engine.unregister(self._regions.pop(address)[1])


def _left_ms(deadline: float) -> int:
    return milliseconds("the time-out", max(deadline - time.monotonic(), 0.001))


_open_engines: weakref.WeakSet[TransferEngine] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    """Peers must stop writing before Python frees the registered memory."""
    for each in list(_open_engines):
        each._engine.close()
