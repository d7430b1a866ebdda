"""The prefill or the decode process of python_bench.py. It follows `npulink bench`'s method."""

import ctypes
import time

import numpy as np
from npulink_testing import BUILD

LAYERS = 61
BLOCK_BYTES = (128 << 10, 16 << 10)
PREFILL, DECODE = 0, 1
FIRST_PORT = 26000
TIMEOUT = 60

_STEP = np.uint64(0x9e3779b97f4a7c15)


def allocate_on_device(device, blocks):
    import acl
    assert acl.rt.set_device(device) == 0

    def allocate(size):
        address, code = acl.rt.malloc(blocks * size, 0)
        assert code == 0, acl.get_recent_err_msg()
        memory = (ctypes.c_char * (blocks * size)).from_address(address)
        return np.frombuffer(memory, np.uint64).reshape(blocks, -1)

    return [[allocate(size) for _ in range(LAYERS)] for size in BLOCK_BYTES]


class Cpp:
    """python_bench_cpp.cc. Its lists are made before the clock starts."""

    def __init__(self, side, name, blocks):
        self.tensors = allocate_on_device(side, blocks)
        self.library = ctypes.CDLL(str(BUILD / "tests/libpython_bench_cpp.so"))
        for function in ("Open", "Register", "Link", "Pull"):
            getattr(self.library, function).restype = ctypes.c_bool
        self.name = name.encode()
        assert self.library.Open(side, self.name if side == PREFILL else b"")

    def connect(self, side):
        for tensors, size in zip(self.tensors, BLOCK_BYTES):
            addresses = (ctypes.c_void_p * LAYERS)(*(tensor.ctypes.data for tensor in tensors))
            assert self.library.Register(addresses, LAYERS, len(tensors[0]), size)
        assert side == PREFILL or self.library.Link(self.name)

    def listed(self, blocks):
        return (ctypes.c_uint64 * len(blocks))(*blocks)

    def pull(self, source, destination):
        assert self.library.Pull(source, destination, len(source))


class Native:
    listed = list

    def __init__(self, side, name, blocks):
        import npulink
        self.endpoint = npulink.Endpoint(name if side == PREFILL else "", device=side)
        self.tensors = [[np.asarray(self.endpoint.allocate((blocks, size // 8), "uint64"))
                         for _ in range(LAYERS)] for size in BLOCK_BYTES]
        self.name = name

    def connect(self, side):
        self.caches = [self.endpoint.register(tensors) for tensors in self.tensors]
        if side == DECODE:
            self.peer = self.endpoint.link(self.name)

    def pull(self, source, destination):
        for cache in self.caches:
            self.endpoint.pull(self.peer, cache.id, source, cache, destination,
                               timeout=TIMEOUT).wait()


class DataDist:
    listed = list

    def __init__(self, side, name, blocks):
        import llm_datadist
        self.llm = llm_datadist
        config = self.llm.LLMConfig()
        config.device_id = side
        config.enable_cache_manager = config.enable_remote_cache_accessible = True
        config.sync_kv_timeout = TIMEOUT * 1000
        if side == PREFILL:
            config.listen_ip_info = name
        role = self.llm.LLMRole.PROMPT if side == PREFILL else self.llm.LLMRole.DECODER
        self.datadist = self.llm.LLMDataDist(role, side)
        self.datadist.init(config.generate_options())
        self.tensors = allocate_on_device(side, blocks)
        self.name = name

    def connect(self, side):
        self.caches = [
            self.datadist.cache_manager.register_blocks_cache(
                self.llm.CacheDesc(LAYERS, list(tensors[0].shape), self.llm.DataType.DT_INT64),
                [tensor.ctypes.data for tensor in tensors], self.llm.BlocksCacheKey(side, model))
            for model, tensors in enumerate(self.tensors)]
        if side == DECODE:
            prefill = self.llm.LLMClusterInfo()
            prefill.remote_cluster_id = PREFILL
            ip, port = self.name.split(":")
            prefill.append_local_ip_info(ip, 0)
            prefill.append_remote_ip_info(ip, int(port))
            code, _ = self.datadist.link_clusters([prefill], TIMEOUT * 1000)
            assert code == self.llm.LLMStatusCode.LLM_SUCCESS, code

    def pull(self, source, destination):
        for model, cache in enumerate(self.caches):
            self.datadist.cache_manager.pull_blocks(self.llm.BlocksCacheKey(PREFILL, model), cache,
                                                    source, destination, tensor_num_per_layer=1)


APIS: dict[str, type] = {"C++": Cpp, "npulink": Native, "llm_datadist": DataDist}


class Party:
    """Each block holds words that count up in large steps from a start of its own."""

    def __init__(self, api, side, ip, blocks):
        self.side = side
        self.mover = APIS[api](side, f"{ip}:{FIRST_PORT + list(APIS).index(api)}", blocks)
        self.tensors = [tensor for cache in self.mover.tensors for tensor in cache]
        self.starts = np.random.default_rng(0).integers(
            2**64, size=(2, len(self.tensors), blocks), dtype=np.uint64)
        self.ramp = np.arange(max(BLOCK_BYTES) // 8, dtype=np.uint64) * _STEP
        for tensor, starts in zip(self.tensors, self.starts[side]):
            np.add(starts[:, None], self.ramp[:tensor.shape[1]], out=tensor)
        self.mover.connect(side)

    def check_and_restore(self, source, destination):
        arrived = dict(zip(destination, source))
        for index, tensor in enumerate(self.tensors):
            ramp = self.ramp[:tensor.shape[1]]
            for block, words in enumerate(tensor):
                own = self.starts[self.side, index, block]
                start = self.starts[PREFILL, index, arrived[block]] if block in arrived else own
                if (words != ramp + start).any():
                    raise ValueError(f"block {block} of tensor {index} has a wrong byte")
                if block in arrived:
                    np.add(ramp, own, out=words)


_parties: list[Party] = []


def begin(api, side, ip, blocks):
    _parties.append(Party(api, side, ip, blocks))


def pull(source, destination):
    """Gives the seconds that it took."""
    mover = _parties[0].mover
    source, destination = mover.listed(source), mover.listed(destination)
    start = time.perf_counter()
    mover.pull(source, destination)
    return time.perf_counter() - start


def check(source=(), destination=()):
    _parties[0].check_and_restore(source, destination)
