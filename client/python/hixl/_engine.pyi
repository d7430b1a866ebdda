"""The calls are those of hixl/hixl.h, which states their contracts. A result follows the status."""

from collections.abc import Sequence
from typing import ClassVar, Final

SUCCESS: Final[int]
PARAM_INVALID: Final[int]
TIMEOUT: Final[int]
NOT_CONNECTED: Final[int]
ALREADY_CONNECTED: Final[int]
NOTIFY_FAILED: Final[int]
UNSUPPORTED: Final[int]
RESOURCE_EXHAUSTED: Final[int]
FAILED: Final[int]

OPTION_AUTO_CONNECT: Final[str]
OPTION_BUFFER_POOL: Final[str]
OPTION_ENABLE_USE_FABRIC_MEM: Final[str]
OPTION_GLOBAL_RESOURCE_CONFIG: Final[str]
OPTION_LOCAL_COMM_RES: Final[str]
OPTION_RDMA_SERVICE_LEVEL: Final[str]
OPTION_RDMA_TRAFFIC_CLASS: Final[str]

FEATURE_NOT_SUPPORTED: Final[int]
FEATURE_SUPPORTED: Final[int]


class _Enum:
    def __init__(self, value: int) -> None: ...
    def __int__(self) -> int: ...
    @property
    def name(self) -> str: ...
    @property
    def value(self) -> int: ...


class FeatureType(_Enum):
    AUTO_CONNECT: ClassVar["FeatureType"]
    CLIENT_SERVER_COMM: ClassVar["FeatureType"]


class MemType(_Enum):
    MEM_DEVICE: ClassVar["MemType"]
    MEM_HOST: ClassVar["MemType"]


class TransferOp(_Enum):
    READ: ClassVar["TransferOp"]
    WRITE: ClassVar["TransferOp"]


class TransferStatus(_Enum):
    WAITING: ClassVar["TransferStatus"]
    COMPLETED: ClassVar["TransferStatus"]
    TIMEOUT: ClassVar["TransferStatus"]
    FAILED: ClassVar["TransferStatus"]


class AsyncConnectStatus(_Enum):
    NOT_CONNECT: ClassVar["AsyncConnectStatus"]
    CONNECT_PENDING: ClassVar["AsyncConnectStatus"]
    CONNECTING: ClassVar["AsyncConnectStatus"]
    CONNECTED: ClassVar["AsyncConnectStatus"]
    CONNECT_FAILED: ClassVar["AsyncConnectStatus"]
    DISCONNECT_PENDING: ClassVar["AsyncConnectStatus"]
    DISCONNECTING: ClassVar["AsyncConnectStatus"]


AUTO_CONNECT: Final[FeatureType]
CLIENT_SERVER_COMM: Final[FeatureType]
MEM_DEVICE: Final[MemType]
MEM_HOST: Final[MemType]
READ: Final[TransferOp]
WRITE: Final[TransferOp]
NOT_CONNECT: Final[AsyncConnectStatus]
CONNECT_PENDING: Final[AsyncConnectStatus]
CONNECTING: Final[AsyncConnectStatus]
CONNECTED: Final[AsyncConnectStatus]
CONNECT_FAILED: Final[AsyncConnectStatus]
DISCONNECT_PENDING: Final[AsyncConnectStatus]
DISCONNECTING: Final[AsyncConnectStatus]


class MemDesc:
    addr: int
    len: int
    def __init__(self, addr: int = 0, len: int = 0) -> None: ...


class TransferOpDesc:
    local_addr: int
    remote_addr: int
    len: int
    def __init__(self, local_addr: int = 0, remote_addr: int = 0, len: int = 0) -> None: ...


class NotifyDesc:
    name: str
    notify_msg: str
    def __init__(self, name: str | bytes = "", notify_msg: str | bytes = "") -> None: ...


class TransferArgs:
    user_data: int


class GetTransferStatusArgs:
    max_query_count: int
    skip_waiting: bool
    def __init__(self, max_query_count: int = 0xFFFFFFFF, skip_waiting: bool = False) -> None: ...


class TransferResult:
    req: int
    user_data: int
    @property
    def status(self) -> TransferStatus: ...


class Hixl:
    def initialize(self, local_engine: str, options: dict[str, str] = ...) -> int:
        """A repeat succeeds and does nothing."""

    def finalize(self) -> None: ...
    def register_mem(self, mem_desc: MemDesc, mem_type: MemType, /) -> tuple[int, int]: ...
    def deregister_mem(self, handle: int, /) -> int: ...

    def connect(self, remote_engine: str, timeout_in_millis: int = 1000) -> int: ...
    def disconnect(self, remote_engine: str, timeout_in_millis: int = 1000) -> int: ...
    def connect_async(self, remote_engine: str, timeout_in_millis: int = 1000) -> int: ...
    def disconnect_async(self, remote_engine: str, timeout_in_millis: int = 1000) -> int: ...
    def get_async_connect_status(self, remote_engine: str, /) -> tuple[int, AsyncConnectStatus]: ...
    def get_all_async_connect_status(self) -> tuple[int, dict[str, AsyncConnectStatus]]: ...

    def transfer_sync(self, remote_engine: str, op: TransferOp, op_descs: Sequence[TransferOpDesc],
                      timeout_in_millis: int = 1000) -> int: ...

    def transfer_async(self, remote_engine: str, op: TransferOp, op_descs: Sequence[TransferOpDesc],
                       args: TransferArgs = ...) -> tuple[int, int]: ...

    def get_transfer_status(self, req: int, /) -> tuple[int, TransferStatus]: ...

    def get_all_transfer_status(
            self, args: GetTransferStatusArgs = ...) -> tuple[int, list[TransferResult]]: ...

    def send_notify(self, remote_engine: str, notify: NotifyDesc,
                    timeout_in_millis: int = 1000) -> int: ...

    def get_notifies(self) -> tuple[int, list[NotifyDesc]]: ...


def get_capability(feature_type: FeatureType, /) -> tuple[int, int]: ...
