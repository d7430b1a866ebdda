"""The calls are those of hixl/hixl.h, which states their contracts. A result follows the status."""

from collections.abc import Sequence
from typing import TypeVar

from hixl import _engine
from hixl._types import (
    AsyncConnectStatus, FeatureType, GetTransferStatusArgs, MemDesc, MemType, NotifyDesc,
    TransferArgs, TransferOp, TransferOpDesc, TransferResult, TransferStatus)

_Value = TypeVar("_Value")


def _checked(value: _Value, kind: type[_Value]) -> _Value:
    if not isinstance(value, kind):
        raise TypeError(f"an argument must be a {kind.__name__}, not {type(value).__name__}")
    return value


class Hixl:
    def __init__(self) -> None:
        self._engine = _engine.Engine()

    def initialize(self, local_engine: str, options: dict[str, str] | None = None) -> int:
        """A repeat succeeds and does nothing."""
        return self._engine.initialize(local_engine, {} if options is None else options)

    def finalize(self) -> None:
        self._engine.finalize()

    def register_mem(self, mem_desc: MemDesc, mem_type: MemType) -> tuple[int, int]:
        _checked(mem_desc, MemDesc)
        return self._engine.register_mem(mem_desc.addr, mem_desc.len, _checked(mem_type, MemType))

    def deregister_mem(self, handle: int) -> int:
        return self._engine.deregister_mem(handle)

    def connect(self, remote_engine: str, timeout_in_millis: int = 1000) -> int:
        return self._engine.connect(remote_engine, timeout_in_millis)

    def disconnect(self, remote_engine: str, timeout_in_millis: int = 1000) -> int:
        return self._engine.disconnect(remote_engine, timeout_in_millis)

    def connect_async(self, remote_engine: str, timeout_in_millis: int = 1000) -> int:
        return self._engine.connect_async(remote_engine, timeout_in_millis)

    def disconnect_async(self, remote_engine: str, timeout_in_millis: int = 1000) -> int:
        return self._engine.disconnect_async(remote_engine, timeout_in_millis)

    def get_async_connect_status(self, remote_engine: str) -> tuple[int, AsyncConnectStatus]:
        status, state = self._engine.connect_status(remote_engine)
        return status, AsyncConnectStatus(state)

    def get_all_async_connect_status(self) -> tuple[int, dict[str, AsyncConnectStatus]]:
        status, states = self._engine.connect_statuses()
        return status, {name: AsyncConnectStatus(state) for name, state in states.items()}

    def transfer_sync(self, remote_engine: str, op: TransferOp, op_descs: Sequence[TransferOpDesc],
                      timeout_in_millis: int = 1000) -> int:
        return self._engine.transfer_sync(remote_engine, _checked(op, TransferOp), op_descs,
                                          timeout_in_millis)

    def transfer_async(self, remote_engine: str, op: TransferOp, op_descs: Sequence[TransferOpDesc],
                       args: TransferArgs = TransferArgs()) -> tuple[int, int]:
        return self._engine.transfer_async(remote_engine, _checked(op, TransferOp), op_descs,
                                           _checked(args, TransferArgs).user_data)

    def get_transfer_status(self, req: int) -> tuple[int, TransferStatus]:
        status, state = self._engine.transfer_status(req)
        return status, TransferStatus(state)

    def get_all_transfer_status(self, args: GetTransferStatusArgs = GetTransferStatusArgs()
                                ) -> tuple[int, list[TransferResult]]:
        _checked(args, GetTransferStatusArgs)
        status, results = self._engine.transfer_statuses(args.max_query_count, args.skip_waiting)
        return status, [TransferResult(request, user_data, TransferStatus(state))
                        for request, user_data, state in results]

    def send_notify(self, remote_engine: str, notify: NotifyDesc,
                    timeout_in_millis: int = 1000) -> int:
        _checked(notify, NotifyDesc)
        return self._engine.send_notify(remote_engine, notify.name, notify.notify_msg,
                                        timeout_in_millis)

    def get_notifies(self) -> tuple[int, list[NotifyDesc]]:
        status, notifies = self._engine.get_notifies()
        return status, [NotifyDesc(*notify) for notify in notifies]


def get_capability(feature_type: FeatureType) -> tuple[int, int]:
    return _engine.get_capability(_checked(feature_type, FeatureType))
