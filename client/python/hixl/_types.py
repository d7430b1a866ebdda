"""The enums and structs of hixl/hixl_types.h."""

import enum
from dataclasses import dataclass


class _Status(enum.Enum):
    def __index__(self) -> int:
        return int(self.value)


class _Argument(enum.IntEnum):
    """As in C++, it can hold any number, and the call that takes a wrong one gives a status."""

    @classmethod
    def _missing_(cls, value: object) -> "_Argument | None":
        if not isinstance(value, int):
            return None
        member = int.__new__(cls, value)
        member._name_, member._value_ = "???", value
        return member

    def __str__(self) -> str:
        return f"{type(self).__name__}.{self.name}"


class FeatureType(_Argument):
    AUTO_CONNECT = 0
    CLIENT_SERVER_COMM = 1


class MemType(_Argument):
    MEM_DEVICE = 0
    MEM_HOST = 1


class TransferOp(_Argument):
    READ = 0
    WRITE = 1


class TransferStatus(_Status):
    WAITING = 0
    COMPLETED = 1
    TIMEOUT = 2
    FAILED = 3


class AsyncConnectStatus(_Status):
    NOT_CONNECT = 0
    CONNECT_PENDING = 1
    CONNECTING = 2
    CONNECTED = 3
    CONNECT_FAILED = 4
    DISCONNECT_PENDING = 5
    DISCONNECTING = 6


@dataclass(eq=False, slots=True)
class MemDesc:
    addr: int = 0
    len: int = 0


@dataclass(eq=False, slots=True)
class TransferOpDesc:
    local_addr: int = 0
    remote_addr: int = 0
    len: int = 0


class NotifyDesc:
    __slots__ = ("name", "notify_msg")

    def __init__(self, name: str | bytes = "", notify_msg: str | bytes = "") -> None:
        self.name, self.notify_msg = (
            text.decode(errors="surrogateescape") if isinstance(text, bytes) else text
            for text in (name, notify_msg))


@dataclass(eq=False, slots=True)
class TransferArgs:
    user_data: int = 0


@dataclass(eq=False, slots=True)
class GetTransferStatusArgs:
    max_query_count: int = 0xFFFFFFFF
    skip_waiting: bool = False


@dataclass(eq=False, slots=True)
class TransferResult:
    req: int = 0
    user_data: int = 0
    _status: TransferStatus = TransferStatus.WAITING

    @property
    def status(self) -> TransferStatus:
        return self._status
