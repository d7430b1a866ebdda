"""An instance: its life, and its links to other clusters."""

import atexit
import ipaddress
import logging
import os
import threading
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

from llm_datadist import _checks as checks
from llm_datadist._engine import Engine
from llm_datadist.configs import LLMClusterInfo, LLMRole
from llm_datadist.status import LLMStatusCode, _failure
from llm_datadist.v2 import _options, _rank_table
from llm_datadist.v2.cache_manager import CacheManager
from llm_datadist.v2.llm_types import RegisterMemStatus

_MAX_GROUP_NAME = 127
_MAX_MEMBERS = 4

# By the engine's number: ready, connecting, failed and timed out.
_GROUP_STATUSES = [
    (RegisterMemStatus.OK, ""),
    (RegisterMemStatus.PREPARING, ""),
    (RegisterMemStatus.FAILED, "a member has gone or was refused; `npulink channels` says which"),
    (RegisterMemStatus.FAILED, "a member did not come in time; `npulink channels` says which"),
]

_Addresses = list[tuple[str, int]]
_Results = tuple[LLMStatusCode, list[LLMStatusCode]]


class _Live(NamedTuple):
    owner: "LLMDataDist"
    engine: Engine
    settings: _options.Settings
    cache_manager: CacheManager
    # The groups whose failure has been logged.
    reported: set[int]


# The process's one initialised instance. The lock is held while it comes or goes.
_live: _Live | None = None
_lock = threading.RLock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)


@atexit.register
def _finalize_at_exit() -> None:
    if live := _live:
        live.owner.finalize()


def _addresses(infos: Sequence[tuple[int | str, int]]) -> _Addresses:
    return [(ip if isinstance(ip, str) else str(ipaddress.IPv4Address(ip.to_bytes(4, "little"))),
             port) for ip, port in infos]


def _clusters(clusters: Sequence[LLMClusterInfo]) -> list[tuple[int, _Addresses, _Addresses]]:
    for cluster in checks.one_of("clusters", clusters, list, tuple):
        checks.one_of("each of clusters", cluster, LLMClusterInfo)
    return [(checks.uint64("remote_cluster_id", cluster.remote_cluster_id),
             _addresses(cluster.local_ip_info_list), _addresses(cluster.remote_ip_info_list))
            for cluster in clusters]


def _timeout(milliseconds: int) -> int:
    return checks.within("timeout", checks.int32("timeout", milliseconds), 1, 2**31 - 1)


def _results(call: str, code: int, codes: list[int], causes: bytes) -> _Results:
    if causes:
        logging.getLogger("llm_datadist").warning("%s: %s", call, causes.decode(errors="replace"))
    return LLMStatusCode(code), [LLMStatusCode(one) for one in codes]


def _legacy(name: str) -> NoReturn:
    raise checks.invalid(f"{name} belongs to the legacy mode, which npulink does not have")


class LLMDataDist:
    """One cluster. `cluster_id` must differ from those of its peers."""

    def __init__(self, role: LLMRole, cluster_id: int) -> None:
        checks.one_of("role", role, LLMRole)
        self._cluster_id = checks.uint64("cluster_id", cluster_id)

    @property
    def cluster_id(self) -> int:
        return self._cluster_id

    @property
    def cache_manager(self) -> CacheManager:
        return self._initialised().cache_manager

    @property
    def kv_cache_manager(self) -> NoReturn:
        self._initialised()
        _legacy("kv_cache_manager")

    def init(self, options: dict[str, str]) -> None:
        """Attaches to the daemon, and makes the device this thread's current one."""
        global _live
        with _lock:
            if _live:
                _live.engine.check_usable()
                if _live.owner is self:
                    return
                raise _failure(LLMStatusCode.LLM_FAILED,
                               f"this process already has cluster {_live.owner.cluster_id}; "
                               "finalize that instance first")
            settings = _options.read(checks.one_of("options", options, dict))
            engine = Engine(self._cluster_id, settings.engine)
            manager = CacheManager(engine, self._cluster_id, settings.pools, settings.served)
            _live = _Live(self, engine, settings, manager, set())

    def finalize(self) -> None:
        """Waits for the calls under way, closes all links, and unregisters or frees all caches."""
        global _live
        with _lock:
            if _live and _live.owner is self:
                engine, _live = _live.engine, None
                engine.close()

    def link_clusters(self, clusters: Sequence[LLMClusterInfo], timeout: int = 3000) -> _Results:
        """Returns the last failure, and each cluster's result. Both ends may then transfer."""
        engine = self._initialised().engine
        return _results("link_clusters", *engine.link(_clusters(clusters), _timeout(timeout)))

    def unlink_clusters(self, clusters: Sequence[LLMClusterInfo], timeout: int = 3000,
                        force: bool = False) -> _Results:
        """Removes both ends. With `force`, removes this end alone, and needs no address."""
        engine = self._initialised().engine
        return _results("unlink_clusters", *engine.unlink(_clusters(clusters), _timeout(timeout),
                                                          checks.one_of("force", force, bool)))

    def check_link_status(self, remote_cluster_id: int) -> NoReturn:
        self._initialised()
        _legacy("check_link_status")

    def switch_role(self, role: LLMRole, switch_options: dict[str, str] | None = None) -> None:
        """Listens at the option llm.listenIpInfo, or stops listening. No link may remain."""
        engine = self._initialised().engine
        checks.one_of("role", role, LLMRole)
        checks.one_of("switch_options", switch_options, dict, type(None))
        engine.listen(_options.listen_option(switch_options or {}))

    def link(self, comm_name: str, cluster_rank_info: dict[int, int], rank_table: str) -> int:
        """Joins a group, whose every member makes the same call, and returns its id at once."""
        live = self._with_groups()
        checks.one_of("comm_name", comm_name, str)
        checks.one_of("rank_table", rank_table, str)
        checks.one_of("cluster_rank_info", cluster_rank_info, dict)
        members = {checks.uint64("a cluster id", cluster): checks.uint32("a rank", rank)
                   for cluster, rank in cluster_rank_info.items()}
        checks.within("the length of comm_name", len(comm_name), 1, _MAX_GROUP_NAME)
        checks.within("the number of members", len(members), 2, _MAX_MEMBERS)
        if list(members.values()) != sorted(set(members.values())):
            raise checks.invalid(f"the ranks of {members} must ascend")
        if self._cluster_id not in members:
            raise checks.invalid(f"this cluster, {self._cluster_id}, is not in {members}")
        channels = _rank_table.channels(comm_name, self._cluster_id, members, rank_table)
        return live.engine.join_group(channels, live.settings.link_seconds)

    def query_register_mem_status(self, comm_id: int) -> RegisterMemStatus:
        """PREPARING until all members have come. FAILED if one does not come, or has gone."""
        live = self._with_groups()
        status, cause = _GROUP_STATUSES[live.engine.group_status(checks.uint64("comm_id", comm_id))]
        if cause and comm_id not in live.reported:
            live.reported.add(comm_id)
            logging.getLogger("llm_datadist").warning("group %d: %s", comm_id, cause)
        return status

    def unlink(self, comm_id: int) -> None:
        """Leaves a group, once this process's transfers in it have ended. It needs no peer."""
        live = self._with_groups()
        live.engine.leave_group(checks.uint64("comm_id", comm_id))
        live.reported.discard(comm_id)

    def _initialised(self) -> _Live:
        live = _live
        if live is None or live.owner is not self:
            raise RuntimeError("this LLMDataDist is not initialised; call init first")
        return live

    def _with_groups(self) -> _Live:
        live = self._initialised()
        if not live.settings.has_groups:
            raise _failure(LLMStatusCode.LLM_FEATURE_NOT_ENABLED,
                           "the hixl backend has no groups; use link_clusters")
        return live
