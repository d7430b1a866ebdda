"""Processes that each hold one LLMDataDist, and the fixtures that its tests share.

PYTEST_DONT_REWRITE: tests import this before pytest loads it as a plugin.
"""

import contextlib
import ctypes
import functools
import json
import random
from typing import Any

import acl
import llm_datadist as llm
import pytest
from llm_datadist import LLMStatusCode as Code
from npulink_testing import Child, Cluster, eventually

PORT = 26000
ROW_BYTES = 64
POOL = '{"memory_size": 8192}'
DIRECT = {"enable_remote_cache_accessible": True}
SERVED = {"mem_pool_cfg": POOL, "host_mem_pool_cfg": POOL}

# In a party's process.
here: dict[str, Any] = {}


def options(**properties):
    config = llm.LLMConfig()
    defaults = {"device_id": 0, "enable_cache_manager": True, "sync_kv_timeout": 20000}
    for name, value in {**defaults, **properties}.items():
        if value is not None:
            setattr(config, name, value)
    return config.generate_options()


def description(tensors=4, rows=8, row_bytes=ROW_BYTES, placement=llm.Placement.DEVICE):
    return llm.CacheDesc(tensors, [rows, row_bytes // 4], llm.DataType.DT_INT32, placement)


@contextlib.contextmanager
def raises(code, match=None):
    with pytest.raises(llm.LLMException, match=match) as caught:
        yield
    assert caught.value.status_code == code, caught.value


def invalid(match=None):
    return raises(Code.LLM_PARAM_INVALID, match)


def _init(cluster_id, given):
    here["datadist"] = llm.LLMDataDist(llm.LLMRole.MIX, cluster_id)
    here["datadist"].init(given)


def _finalize():
    if "datadist" in here:
        here["datadist"].finalize()
    here.clear()


def call_datadist(name, *arguments, **keywords):
    return getattr(here["datadist"], name)(*arguments, **keywords)


def call_manager(name, *arguments, **keywords):
    return getattr(here["datadist"].cache_manager, name)(*arguments, **keywords)


def _memory(desc):
    """Device memory is from ACL, and host memory is Python's own."""
    if desc.placement == llm.Placement.DEVICE:
        return [acl.rt.malloc(desc.size, 0)[0] for _ in range(desc.num_tensors)]
    buffers = [ctypes.create_string_buffer(desc.size) for _ in range(desc.num_tensors)]
    here.setdefault("buffers", []).append(buffers)
    return [ctypes.addressof(buffer) for buffer in buffers]


def _fill(cache):
    noise = random.Random(f"{here['datadist'].cluster_id} {cache.cache_id}")
    for address in cache.tensor_addrs:
        ctypes.memmove(address, noise.randbytes(cache.cache_desc.size), cache.cache_desc.size)


def read(cache):
    rows = cache.cache_desc.shape[0]
    size = cache.cache_desc.size // rows
    return [[ctypes.string_at(address + row * size, size) for row in range(rows)]
            for address in cache.tensor_addrs]


class _Methods:
    def __init__(self, child, function):
        self._call = functools.partial(child.call, function)

    def __getattr__(self, name):
        return functools.partial(self._call, name)


class Party(Child):
    """`datadist` and `manager` stand for the objects in its process. Caches travel by value."""

    def __init__(self, daemon, cluster_id):
        super().__init__(daemon)
        self.daemon = daemon
        self.id = cluster_id
        self.datadist = _Methods(self, call_datadist)
        self.manager = _Methods(self, call_manager)

    def init(self, listen=False, **properties):
        address = f"{self.daemon.ip}:{PORT + self.id}" if listen else None
        self.call(_init, self.id, options(**{"device_id": self.id, "listen_ip_info": address,
                                             **properties}))

    def finalize(self):
        self.call(_finalize)

    def info(self, port=None):
        info = llm.LLMClusterInfo()
        info.remote_cluster_id = self.id
        info.append_local_ip_info("127.0.0.1", 0)
        info.append_remote_ip_info(self.daemon.ip, port or PORT + self.id)
        return info

    def link_to(self, other):
        assert self.datadist.link_clusters([other.info()], 20000)[0] == Code.LLM_SUCCESS

    def memory(self, desc):
        return self.call(_memory, desc)

    def filled(self, cache):
        """No two rows of any two caches are then alike."""
        self.call(_fill, cache)
        return cache

    def rows(self, keys=(), remote_accessible=None, **shape):
        desc = description(**shape)
        return self.filled(
            self.manager.register_cache(desc, self.memory(desc), keys, remote_accessible))

    def blocks(self, model=None, remote_accessible=None, **shape):
        desc = description(**shape)
        key = None if model is None else llm.BlocksCacheKey(self.id, model)
        return self.filled(
            self.manager.register_blocks_cache(desc, self.memory(desc), key, remote_accessible))

    def read(self, cache):
        """By tensor, then by row."""
        return self.call(read, cache)

    def reaches(self, comm_id, status):
        return eventually(lambda: self.datadist.query_register_mem_status(comm_id) == status)


def copied(source, destination, rows, tensors=None):
    """What `destination` should hold after the pairs of rows and of tensors were copied."""
    expected = [list(tensor) for tensor in destination]
    for read_tensor, written_tensor in tensors or [(i, i) for i in range(len(source))]:
        for read_row, written_row in rows:
            expected[written_tensor][written_row] = source[read_tensor][read_row]
    return expected


def rank_table(*parties):
    """As the vendor's samples write it. The cards' addresses are in no cluster description."""
    servers: dict[str, Any] = {}
    for rank, party in enumerate(parties):
        server = servers.setdefault(party.daemon.ip, {
            "server_id": str(len(servers) + 1), "host_ip": party.daemon.ip, "device": []})
        server["device"].append({"device_id": str(party.id), "device_ip": f"127.9.0.{rank + 1}",
                                 "rank_id": str(rank)})
    return json.dumps({"version": "1.0", "status": "completed", "server_count": str(len(servers)),
                       "server_list": list(servers.values())})


def group(*parties, name="link"):
    """Links them by rank table, and gives each one's id for the group."""
    ranks = {party.id: rank for rank, party in enumerate(parties)}
    ids = [party.datadist.link(name, ranks, rank_table(*parties)) for party in parties]
    assert all(party.reaches(id, llm.RegisterMemStatus.OK) for party, id in zip(parties, ids))
    return ids


@pytest.fixture(scope="session")
def cluster():
    with Cluster() as started:
        yield started


@pytest.fixture(scope="session", params=["one node", "two nodes"])
def processes(request, cluster):
    with Party(cluster[0], 1) as first, Party(cluster[request.param == "two nodes"], 2) as second:
        yield first, second


@pytest.fixture
def pair(processes):
    """Clusters 1 and 2, not yet initialised."""
    yield processes
    for party in processes:
        party.finalize()


@pytest.fixture
def direct(pair):
    """Cluster 2 has linked to cluster 1's address."""
    prompt, decoder = pair
    prompt.init(listen=True, **DIRECT)
    decoder.init(**DIRECT)
    decoder.link_to(prompt)
    return pair


@pytest.fixture
def served(pair):
    """Both have pools, and are in group 1."""
    for party in pair:
        party.init(**SERVED)
    group(*pair)
    return pair
