"""The package npulink in whole programs: import, fork, exit, the README and the example."""

import os
import re

import npulink
import pytest
from npulink_testing import SOURCE, Daemon, eventually, python

EXAMPLE = SOURCE / "client/examples/split_decode.py"

WORK_UNDER_WAY = """
import asyncio, os, sys, threading, time, npulink
layout = npulink.KvLayout(layers=1, kv_heads=1, head_size=8, element_type="int8", block_tokens=1)
prefill, decode = npulink.Endpoint("127.0.0.1:7000"), npulink.Endpoint()
source, cache = prefill.allocate_cache(layout, 4), decode.allocate_cache(layout, 4)
peer = decode.link(prefill.name)
claim = decode.claim("key", peer, cache, [0], timeout=1000)
"""


@pytest.fixture(scope="module")
def daemon():
    with Daemon() as daemon:
        yield daemon


def output(script, daemon):
    finished = python("-c", script, daemon=daemon)
    assert (finished.returncode, finished.stderr) == (0, "")
    return finished.stdout


def test_importing_is_free_and_a_fork_may_follow(daemon):
    assert output("""
import os, sys
descriptors = os.listdir("/proc/self/fd")
import npulink
assert os.listdir("/proc/self/fd") == descriptors and len(os.listdir("/proc/self/task")) == 1
assert not {"numpy", "torch"} & sys.modules.keys()
child = os.fork()
with npulink.Endpoint() as endpoint:
    endpoint.register(endpoint.allocate(8))
if child:
    print(os.wait()[1])
""", daemon) == "0\n"


def test_a_child_forked_after_first_use_is_told_and_harms_nothing(daemon):
    assert output(WORK_UNDER_WAY + """
with decode, cache, peer:
    if os.fork() == 0:
        for call in (npulink.Endpoint, claim.wait, claim.cancel, lambda: asyncio.run(claim),
                     lambda: decode.allocate(1), lambda: decode.link(prefill.name),
                     lambda: decode.register(bytearray(1)),
                     lambda: prefill.offer("key", source, [0])):
            try:
                call()
            except npulink.PermissionDeniedError as error:
                print("spawn" in str(error), end=" ")
        sys.exit()
    print(os.wait()[1], prefill.offer("key", source, [0]).wait(), claim.wait())
""", daemon) == "True " * 8 + "0 Outcome.DONE None\n"


def test_exit_with_threads_that_wait_and_work(daemon):
    script = WORK_UNDER_WAY + """
private = decode.register([bytearray(1 << 22)])
theirs = prefill.register([bytearray(1 << 22)])
def pull():
    while True:
        decode.pull(peer, theirs.id, range(999), private, range(999)).wait()
def quietly(work):
    try:
        work()
    except npulink.Error:
        pass
for work in claim.wait, lambda: asyncio.run(claim), pull:
    threading.Thread(target=quietly, args=[work], daemon=True).start()
time.sleep(0.05)
"""
    for _ in range(5):
        assert output(script, daemon) == ""


def test_exit_beside_a_frozen_daemon_waits_once_for_all_tensors():
    with Daemon() as frozen:
        # A wait for each of the 64 tensors would outlast the test's patience many times.
        finished = python("-c", f"""
import os, signal, npulink
endpoint = npulink.Endpoint()
caches = [endpoint.register(endpoint.allocate((4, 8))) for _ in range(64)]
os.kill({frozen.pid}, signal.SIGSTOP)
""", daemon=frozen)
        frozen.thaw()
        assert finished.returncode == 0, finished.stderr


@pytest.mark.skipif("libasan" in os.environ.get("LD_PRELOAD", ""),
                    reason="UndefinedBehaviorSanitizer needs descriptors of its own")
@pytest.mark.parametrize("spare", [*range(0, 16, 2), 64])
def test_a_process_that_is_short_of_descriptors_is_told_so(daemon, spare):
    told = output(f"""
import contextlib, os, resource, npulink
resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
held = []
with contextlib.suppress(OSError):
    while True:
        held.append(os.dup(1))
for _ in range({spare}):
    os.close(held.pop())
try:
    with npulink.Endpoint() as endpoint:
        endpoint.register(endpoint.allocate(8))
except npulink.ResourceExhaustedError as error:
    print(error)
    for descriptor in held:
        os.close(descriptor)
    npulink.Endpoint().close()
""", daemon)
    assert "open files" in told or (told == "" and spare > 0)
    assert told == "" or spare < 64


@pytest.mark.parametrize("spoil", [
    "libc.munmap(ctypes.c_void_p(address), size)",
    "libc.mprotect(ctypes.c_void_p(address), size, 0)",
    "file.truncate(0)"])
def test_a_peer_that_asks_for_lost_memory_does_not_crash_its_owner(daemon, spoil):
    assert output(WORK_UNDER_WAY + f"""
import ctypes, mmap, tempfile
libc, size, file = ctypes.CDLL(None), 8192, tempfile.TemporaryFile()
file.truncate(size)
memory = mmap.mmap(file.fileno(), size)
address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
lost = prefill.register(memoryview(memory).cast("B", (1, size)))
own = decode.register(decode.allocate((1, size)))
{spoil}
for start in (lambda: decode.pull(peer, lost.id, [0], own, [0]),
              lambda: decode.push(peer, own, [0], lost.id, [0])):
    try:
        start().wait()
    except npulink.Error as error:
        print("unmapped, truncated or protected" in str(error))
decode.pull(peer, source.id, [1], cache, [1]).wait()
sys.stdout.flush()
os._exit(0)
""", daemon) == "True\nTrue\n"


def test_the_readme_runs_as_it_stands(daemon):
    readme = (SOURCE / "README.md").read_text()
    [program] = re.findall(r"## A hand-over in Python\n.*?```python\n(.*?)```", readme, re.DOTALL)
    assert len(program.splitlines()) <= 15
    assert output(program, daemon) == "Outcome.DONE\n"


def test_split_decode_gives_the_tokens_of_one_process():
    finished = python(EXAMPLE, timeout=100)
    assert (finished.returncode, finished.stderr) == (0, "")
    assert finished.stdout.count("as in one process") == 4
    assert "killed: peer gone; retrying" in finished.stdout


def test_split_decode_fails_if_the_ranks_swap_their_heads(tmp_path):
    right = "endpoint.allocate_cache(layout, "
    wrong = "endpoint.allocate_cache(dataclasses.replace(layout, tp_rank=1 - rank), "
    text = EXAMPLE.read_text().replace(right, wrong).replace("(key, ranks,", "(key, ranks[::-1],")
    (tmp_path / "broken.py").write_text(text)
    finished = python(tmp_path / "broken.py", timeout=100)
    assert (finished.returncode, finished.stdout.count("WRONG")) == (1, 4), finished.stderr


def test_endpoints_share_one_session_which_ends_with_the_last():
    with Daemon() as daemon:
        first = npulink.Endpoint(socket=daemon.socket)
        second = npulink.Endpoint(device=1, socket=daemon.socket)
        [session] = daemon.report("status")["sessions"]
        assert len(session["endpoints"]) == 2
        first.close()
        with second, npulink.Endpoint(socket=daemon.socket):
            assert [each["id"] for each in daemon.report("status")["sessions"]] == [session["id"]]
        eventually(lambda: daemon.report("status")["sessions"] == [])
