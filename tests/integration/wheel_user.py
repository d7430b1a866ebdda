"""A user of the installed packages: wheel_user.py SCENARIO PREFIX SOCKET SOCKET.

The sockets are those of the nodes 127.0.0.1 and 127.0.0.2. What a scenario imports, and when, is
part of it.
"""

import concurrent.futures
import contextlib
import importlib
import multiprocessing
import os
import random
import re
import sys
import tempfile
from pathlib import Path

SCENARIO, PREFIX, PREFILL_SOCKET, DECODE_SOCKET = sys.argv[1:]
OURS = ["npulink", "llm_datadist", "hixl", "acl"]
THEIRS = ["grpc", "google.protobuf.empty_pb2", "torch"]
PREFILL = "127.0.0.1:26000"
BLOCKS, BLOCK_BYTES = 8, 4096
DATA = random.Random(1).randbytes(BLOCKS * BLOCK_BYTES)


def load(names):
    for name in names:
        importlib.import_module(name)


def as_blocks(data):
    return memoryview(data).cast("B", (BLOCKS, BLOCK_BYTES))


@contextlib.contextmanager
def prefill():
    import npulink
    with npulink.Endpoint(PREFILL, socket=PREFILL_SOCKET) as endpoint:
        endpoint.register(as_blocks(bytearray(DATA)), id=1)
        yield


def pull_into(tensor):
    import npulink
    with npulink.Endpoint(socket=DECODE_SOCKET) as endpoint, endpoint.link(PREFILL) as peer:
        endpoint.pull(peer, 1, range(BLOCKS), endpoint.register(tensor), range(BLOCKS)).wait()


def decode():
    landed = bytearray(len(DATA))
    pull_into(as_blocks(landed))
    assert landed == DATA


def start_datadist():
    import llm_datadist
    config = llm_datadist.LLMConfig()
    config.device_id = 0
    config.enable_cache_manager = True
    datadist = llm_datadist.LLMDataDist(llm_datadist.LLMRole.DECODER, 7)
    datadist.init(config.generate_options())
    return datadist


def use_vendor_packages():
    """HIXL takes ACL's device, and ACL's memory, only if the two share their libraries."""
    import acl
    import hixl
    assert acl.rt.set_device(0) == 0
    (source, _), (destination, _) = acl.rt.malloc(len(DATA), 0), acl.rt.malloc(len(DATA), 0)
    assert acl.rt.memcpy(source, len(DATA), acl.util.bytes_to_ptr(DATA), len(DATA), 1) == 0
    server, client, name = hixl.Hixl(), hixl.Hixl(), "127.0.0.2:26001"
    for engine, own_name, address in (server, name, source), (client, "127.0.0.2", destination):
        assert engine.initialize(own_name) == 0
        assert engine.register_mem(hixl.MemDesc(address, len(DATA)), hixl.MEM_DEVICE)[0] == 0
    assert client.connect(name, 30000) == 0
    assert client.transfer_sync(
        name, hixl.READ, [hixl.TransferOpDesc(destination, source, len(DATA))], 30000) == 0
    host, _ = acl.rt.malloc_host(len(DATA))
    assert acl.rt.memcpy(host, len(DATA), destination, len(DATA), 2) == 0
    assert acl.util.ptr_to_bytes(host, len(DATA)) == DATA
    client.finalize()
    server.finalize()
    start_datadist().finalize()


def check_libraries():
    files = {Path(line.split()[-1]) for line in Path("/proc/self/maps").read_text().splitlines()}
    ours = [file for file in files if file.name.startswith("libnpulink")]
    assert all(file.is_relative_to(PREFIX) for file in ours), ours
    assert sorted(file.name.partition(".")[0] for file in ours) == [
        "libnpulink", "libnpulink_cann"]
    assert all(Path(str(sys.modules[name].__file__)).is_relative_to(PREFIX) for name in OURS)


def across_nodes():
    with prefill():
        decode()


def plain():
    load(OURS)
    across_nodes()
    use_vendor_packages()
    check_libraries()


def readme_hand_over():
    readme = (Path(__file__).parents[2] / "README.md").read_text()
    os.environ["NPULINK_SOCKET"] = PREFILL_SOCKET
    exec(re.findall(r"```python\n(.*?)```", readme, re.DOTALL)[0], {})
    os.environ["NPULINK_SOCKET"] = DECODE_SOCKET


@contextlib.contextmanager
def own_grpc_server():
    """Gives a function that checks that the server answers."""
    grpc = importlib.import_module("grpc")
    echo = grpc.unary_unary_rpc_method_handler(lambda request, _: request)
    server = grpc.server(concurrent.futures.ThreadPoolExecutor(1),
                         [grpc.method_handlers_generic_handler("test", {"Echo": echo})])
    with tempfile.TemporaryDirectory() as folder:
        server.add_insecure_port(f"unix:{folder}/echo")
        server.start()
        with grpc.insecure_channel(f"unix:{folder}/echo") as channel:
            yield lambda: channel.unary_unary("/test/Echo")(b"hello", timeout=30) == b"hello"
        server.stop(None).wait()


def beside_grpc_and_torch():
    grpc, _, torch = map(importlib.import_module, THEIRS)
    with (own_grpc_server() as answers, grpc.insecure_channel(f"unix:{PREFILL_SOCKET}") as channel,
          prefill()):
        check_health = channel.unary_unary("/grpc.health.v1.Health/Check")
        serving = b"\x08\x01"
        assert answers() and check_health(b"", timeout=30) == serving
        tensor = torch.zeros(BLOCKS, BLOCK_BYTES, dtype=torch.uint8)
        pull_into(tensor)
        assert tensor.numpy().tobytes() == DATA and tensor.sum() == sum(DATA)
        readme_hand_over()
        assert answers() and check_health(b"", timeout=30) == serving
    plain()


def theirs_first():
    load(THEIRS + OURS)
    beside_grpc_and_torch()


def ours_first():
    plain()
    beside_grpc_and_torch()


def in_given_order():
    load(os.environ["IMPORT_ORDER"].split())
    beside_grpc_and_torch()


def start(method, function, *arguments):
    child = getattr(multiprocessing.get_context(method), "Process")(
        target=function, args=arguments, daemon=True)
    child.start()
    return child


def finish(child):
    child.join(60)
    assert child.exitcode == 0


def decode_with_every_package(ready=None):
    assert ready is None or ready.wait(60)
    decode()
    use_vendor_packages()


def spawn():
    load(OURS)
    with prefill():
        finish(start("spawn", decode_with_every_package))


def fork_before_use():
    load(THEIRS + OURS)
    ready = multiprocessing.Event()
    child = start("fork", decode_with_every_package, ready)
    with prefill():
        ready.set()
        finish(child)


def be_refused():
    import acl
    import hixl
    import llm_datadist
    import npulink
    for use, error in (decode, npulink.Error), (start_datadist, llm_datadist.LLMException):
        try:
            use()
        except Exception as refusal:
            assert isinstance(refusal, error), refusal
            assert "forked" in str(refusal) and "spawn" in str(refusal), refusal
        else:
            raise AssertionError(f"{use.__name__} succeeded")
    for call in lambda: acl.rt.set_device(0), lambda: hixl.Hixl().initialize("127.0.0.2"):
        assert call() != 0 and "forked" in str(acl.get_recent_err_msg())


def fork_after_use():
    load(OURS)
    with prefill():
        finish(start("fork", be_refused))
        decode()


if __name__ == "__main__":
    os.environ["NPULINK_SOCKET"] = DECODE_SOCKET
    globals()[SCENARIO]()
