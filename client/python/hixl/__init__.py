"""HIXL on npulink: one-sided reads and writes of another process's memory, by address.

Handles and addresses are ints. A failure is returned as a status, whose cause
acl.get_recent_err_msg() gives. Only arguments of the wrong type or number raise.
"""

from hixl._engine import (
    ALREADY_CONNECTED, FAILED, FEATURE_NOT_SUPPORTED, FEATURE_SUPPORTED, NOTIFY_FAILED,
    NOT_CONNECTED, OPTION_AUTO_CONNECT, OPTION_BUFFER_POOL, OPTION_ENABLE_USE_FABRIC_MEM,
    OPTION_GLOBAL_RESOURCE_CONFIG, OPTION_LOCAL_COMM_RES, OPTION_RDMA_SERVICE_LEVEL,
    OPTION_RDMA_TRAFFIC_CLASS, PARAM_INVALID, RESOURCE_EXHAUSTED, SUCCESS, TIMEOUT, UNSUPPORTED)
from hixl._hixl import Hixl, get_capability
from hixl._types import (
    AsyncConnectStatus, FeatureType, GetTransferStatusArgs, MemDesc, MemType, NotifyDesc,
    TransferArgs, TransferOp, TransferOpDesc, TransferResult, TransferStatus)

AUTO_CONNECT = FeatureType.AUTO_CONNECT
CLIENT_SERVER_COMM = FeatureType.CLIENT_SERVER_COMM
MEM_DEVICE = MemType.MEM_DEVICE
MEM_HOST = MemType.MEM_HOST
READ = TransferOp.READ
WRITE = TransferOp.WRITE
NOT_CONNECT = AsyncConnectStatus.NOT_CONNECT
CONNECT_PENDING = AsyncConnectStatus.CONNECT_PENDING
CONNECTING = AsyncConnectStatus.CONNECTING
CONNECTED = AsyncConnectStatus.CONNECTED
CONNECT_FAILED = AsyncConnectStatus.CONNECT_FAILED
DISCONNECT_PENDING = AsyncConnectStatus.DISCONNECT_PENDING
DISCONNECTING = AsyncConnectStatus.DISCONNECTING

__all__ = [
    "ALREADY_CONNECTED", "AUTO_CONNECT", "AsyncConnectStatus", "CLIENT_SERVER_COMM", "CONNECTED",
    "CONNECTING", "CONNECT_FAILED", "CONNECT_PENDING", "DISCONNECTING", "DISCONNECT_PENDING",
    "FAILED", "FEATURE_NOT_SUPPORTED", "FEATURE_SUPPORTED", "FeatureType", "GetTransferStatusArgs",
    "Hixl", "MEM_DEVICE", "MEM_HOST", "MemDesc", "MemType", "NOTIFY_FAILED", "NOT_CONNECT",
    "NOT_CONNECTED", "NotifyDesc", "OPTION_AUTO_CONNECT", "OPTION_BUFFER_POOL",
    "OPTION_ENABLE_USE_FABRIC_MEM", "OPTION_GLOBAL_RESOURCE_CONFIG", "OPTION_LOCAL_COMM_RES",
    "OPTION_RDMA_SERVICE_LEVEL", "OPTION_RDMA_TRAFFIC_CLASS", "PARAM_INVALID", "READ",
    "RESOURCE_EXHAUSTED", "SUCCESS", "TIMEOUT", "TransferArgs", "TransferOp", "TransferOpDesc",
    "TransferResult", "TransferStatus", "UNSUPPORTED", "WRITE", "get_capability"]
