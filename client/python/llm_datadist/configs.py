"""Roles, the addresses of clusters, and the options of an instance."""

import ipaddress
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from llm_datadist import _checks as checks
from llm_datadist._checks import Checked
from llm_datadist.status import _NamedIntEnum

_Value = TypeVar("_Value")


class LLMRole(_NamedIntEnum):
    """Only a label: any role may listen, link, pull and push."""

    PROMPT = 1
    DECODER = 2
    MIX = 3


def _ip_info(ip: str | int, port: int) -> tuple[int | str, int]:
    port = checks.uint16("port", port)
    if not isinstance(ip, str):
        return checks.uint32("ip", ip), port
    try:
        address = ipaddress.ip_address(ip.removeprefix("[").removesuffix("]"))
    except ValueError:
        raise RuntimeError(f"{ip[:80]!r} is not a numeric IPv4 or IPv6 address") from None
    return int.from_bytes(address.packed, "little") if address.version == 4 else str(address), port


class LLMClusterInfo:
    """An IPv4 address is kept as an int with its first octet in the low byte, and IPv6 as text."""

    remote_cluster_id: Checked[int] = Checked(checks.uint64)
    remote_role_type: Checked[int] = Checked(checks.of_type(int))

    def __init__(self) -> None:
        self.local_ip_info_list: list[tuple[int | str, int]] = []
        self.remote_ip_info_list: list[tuple[int | str, int]] = []

    def append_local_ip_info(self, ip: str | int, port: int) -> None:
        self.local_ip_info_list.append(_ip_info(ip, port))

    def append_remote_ip_info(self, ip: str | int, port: int) -> None:
        self.remote_ip_info_list.append(_ip_info(ip, port))


def _device_ids(name: str, ids: Any) -> Any:
    listed = ids if isinstance(ids, (list, tuple)) else [ids]
    if not listed:
        raise checks.invalid(f"{name} is empty")
    for device in listed:
        checks.within(name, checks.int32(name, device), 0, 2**31 - 1)
    return ids


def _timeout(name: str, value: int | str) -> int | str:
    if isinstance(value, str) and not (value.isascii() and value.isdigit()):
        raise checks.invalid(f"{name} is {value[:80]!r}; it must be a number of milliseconds")
    number = int(value) if isinstance(value, str) else value
    checks.within(name, checks.int32(name, number), 1, 2**31 - 1)
    return value


def _fraction(name: str, value: float) -> float:
    if not 0 <= checks.one_of(name, value, float, int) <= 1:
        raise checks.invalid(f"{name} is {value}; it must be from 0 to 1")
    return value


class _Option(Checked[_Value]):
    def __init__(self, key: str, check: Callable[[str, Any], _Value], unset: Any = None) -> None:
        super().__init__(check, unset)
        self.key = key


def _text(key: str) -> _Option[str]:
    return _Option(key, checks.of_type(str), "")


def _flag(key: str) -> _Option[bool]:
    return _Option(key, checks.of_type(bool), False)


def _number(key: str, least: int, most: int, unset: int) -> _Option[int]:
    return _Option(key, lambda name, value: checks.within(name, value, least, most), unset)


def _spelled(value: object) -> str:
    if isinstance(value, (list, tuple)):
        return ";".join(map(_spelled, value))
    return str(int(value) if isinstance(value, bool) else value)


class LLMConfig:
    """Makes the options of LLMDataDist.init."""

    device_id: _Option[int | Sequence[int]] = _Option("ge.exec.deviceId", _device_ids)
    sync_kv_timeout = _Option("llm.SyncKvCacheWaitTime", _timeout)
    listen_ip_info = _text("llm.listenIpInfo")
    enable_cache_manager = _flag("llm.EnableCacheManager")
    enable_remote_cache_accessible = _flag("llm.EnableRemoteCacheAccessible")
    enable_switch_role = _flag("llm.EnableSwitchRole")
    local_comm_res = _text("llm.LocalCommRes")
    transfer_backend = _text("llm.TransferBackend")
    global_resource_config = _text("llm.GlobalResourceConfig")
    rdma_traffic_class = _Option("llm.RdmaTrafficClass", checks.uint32)
    rdma_service_level = _Option("llm.RdmaServiceLevel", checks.uint32)
    link_total_time = _number("llm.LinkTotalTime", 0, 2**32 - 1, unset=0)
    link_retry_count = _number("llm.LinkRetryCount", 1, 100, unset=1)
    mem_pool_cfg = _text("llm.MemPoolConfig")
    host_mem_pool_cfg = _text("llm.HostMemPoolConfig")
    mem_utilization = _Option("llm.MemoryUtilization", _fraction)
    deploy_res_path = _text("llm.deployResPath")
    buf_pool_cfg = _text("llm.BufPoolCfg")
    cluster_info = _text("llm.ClusterInfo")
    output_max_size = _Option("llm.OutputMaxSize", checks.int64)
    ge_options: Checked[dict[str, str]] = Checked(
        lambda name, options: dict(checks.one_of(name, options, dict)))

    def __init__(self) -> None:
        self.ge_options = {}
        self.mem_utilization = 0.95
        self._options: dict[str, str] = {}
        self._generated: dict[str, str] = {}

    def generate_options(self) -> dict[str, str]:
        """Always the same dict, brought up to date. Entries that the caller added to it stay."""
        generated = dict(self.ge_options)
        for option in vars(LLMConfig).values():
            if isinstance(option, _Option) and option.name in vars(self):
                generated[option.key] = _spelled(getattr(self, option.name))
        if "device_id" in vars(self):
            generated["ge.session_device_id"] = _spelled(self.device_id).split(";")[0]
        if vars(self).get("enable_switch_role") is False:
            del generated["llm.EnableSwitchRole"]

        for key in self._generated.keys() - generated.keys():
            self._options.pop(key, None)
        self._options.update(generated)
        self._generated = generated
        return self._options

    gen_options = generate_options

    @property
    def options(self) -> dict[str, str]:
        return self.generate_options()


LlmConfig = LLMConfig
