"""The calls of hixl/hixl.h, on plain values."""

from collections.abc import Sequence
from typing import Final

from hixl._types import TransferOpDesc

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


class Engine:
    def initialize(self, name: str, options: dict[str, str], /) -> int: ...
    def finalize(self) -> None: ...
    def register_mem(self, address: int, length: int, kind: int, /) -> tuple[int, int]: ...
    def deregister_mem(self, handle: int, /) -> int: ...
    def connect(self, remote: str, timeout_ms: int, /) -> int: ...
    def disconnect(self, remote: str, timeout_ms: int, /) -> int: ...
    def connect_async(self, remote: str, timeout_ms: int, /) -> int: ...
    def disconnect_async(self, remote: str, timeout_ms: int, /) -> int: ...
    def connect_status(self, remote: str, /) -> tuple[int, int]: ...
    def connect_statuses(self) -> tuple[int, dict[str, int]]: ...

    def transfer_sync(self, remote: str, op: int, descriptors: Sequence[TransferOpDesc],
                      timeout_ms: int, /) -> int: ...

    def transfer_async(self, remote: str, op: int, descriptors: Sequence[TransferOpDesc],
                       user_data: int, /) -> tuple[int, int]: ...

    def transfer_status(self, request: int, /) -> tuple[int, int]: ...

    def transfer_statuses(self, most: int, skip_waiting: bool,
                          /) -> tuple[int, list[tuple[int, int, int]]]: ...

    def send_notify(self, remote: str, name: str, message: str, timeout_ms: int, /) -> int: ...
    def get_notifies(self) -> tuple[int, list[tuple[str, str]]]: ...


def get_capability(feature: int, /) -> tuple[int, int]: ...
