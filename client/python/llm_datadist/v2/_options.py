"""Reads the options of init. Unknown keys are ignored."""

import json
import os
from dataclasses import dataclass

from llm_datadist import _checks as checks
from llm_datadist.status import LLMStatusCode, _failure
from llm_datadist.v2.llm_types import Placement

_DEFAULT_LINK_SECONDS = 120
_POOL_KEYS = {Placement.DEVICE: "llm.MemPoolConfig", Placement.HOST: "llm.HostMemPoolConfig"}
# The engine reads these under the same keys.
_ENGINE_KEYS = ("llm.SyncKvCacheWaitTime", "llm.TransferBackend", "llm.RdmaTrafficClass",
                "llm.RdmaServiceLevel", "llm.LocalCommRes", "llm.GlobalResourceConfig")


@dataclass(frozen=True)
class Settings:
    # Under the keys of the C++ API.
    engine: dict[str, str]
    # The bytes of each.
    pools: dict[Placement, int]
    served: bool
    link_seconds: int

    @property
    def has_groups(self) -> bool:
        return "llm.TransferBackend" not in self.engine


def _text(options: dict[str, str], key: str, absent: str = "") -> str:
    return checks.one_of(f"option {key}", options.get(key, absent), str)


def _number(name: str, text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) <= 20):
        raise checks.invalid(f"{name} is {text[:80]!r}; it must be a number")
    return int(text)


def _flag(options: dict[str, str], key: str, absent: bool) -> bool:
    text = _text(options, key, str(int(absent)))
    if text not in ("0", "1"):
        raise checks.invalid(f"option {key} is {text[:80]!r}; it must be '0' or '1'")
    return text == "1"


def _pool_bytes(key: str, text: str) -> int:
    try:
        pool = json.loads(text)
        checks.within(f"the page_shift of option {key}", pool.get("page_shift", 16), 10, 30)
        return checks.within(f"the memory_size of option {key}", pool["memory_size"], 1, 2**64 - 1)
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError):
        raise checks.invalid(f"option {key} is {text[:80]!r}; it must be JSON such as "
                             '{"memory_size": 1073741824}') from None


def _link_seconds(options: dict[str, str]) -> int:
    seconds = (_number("option llm.LinkTotalTime", _text(options, "llm.LinkTotalTime", "0"))
               or _number("HCCL_CONNECT_TIMEOUT", os.environ.get("HCCL_CONNECT_TIMEOUT") or "0"))
    return min(seconds, 2**32 - 1) or _DEFAULT_LINK_SECONDS


def listen_option(options: dict[str, str]) -> dict[str, str]:
    address = _text(options, "llm.listenIpInfo")
    return {"llm.ListenIpInfo": address} if address else {}


def read(options: dict[str, str]) -> Settings:
    has_resources = "llm.LocalCommRes" in options
    has_backend = "llm.TransferBackend" in options
    if not _flag(options, "llm.EnableCacheManager", absent=has_resources):
        remedy = "set LLMConfig.enable_cache_manager = True"
        if has_resources or has_backend:
            raise checks.invalid(f"with local_comm_res or transfer_backend, {remedy}")
        raise _failure(LLMStatusCode.LLM_FEATURE_NOT_ENABLED,
                       f"npulink does not have the legacy mode; {remedy}")
    direct = _flag(options, "llm.EnableRemoteCacheAccessible", absent=has_resources or has_backend)
    if has_backend and not direct:
        raise checks.invalid("transfer_backend needs enable_remote_cache_accessible")
    if has_backend and not listen_option(options):
        raise checks.invalid("transfer_backend needs listen_ip_info")
    _number("option ge.flowGraphMemMaxSize", _text(options, "ge.flowGraphMemMaxSize", "0"))

    engine = {key: _text(options, key) for key in _ENGINE_KEYS if key in options}
    engine["llm.DeviceId"] = _text(options, "ge.exec.deviceId", "0")
    pools = {placement: _pool_bytes(key, text) for placement, key in _POOL_KEYS.items()
             if (text := _text(options, key))}
    return Settings(engine | listen_option(options), pools, not direct, _link_seconds(options))
