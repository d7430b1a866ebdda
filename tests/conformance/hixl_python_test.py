"""The Python package hixl. Engines A and B are processes, on one daemon and on two."""

import contextlib
import ctypes
import random
import threading
from types import SimpleNamespace

import acl
import hixl
import pytest
from npulink_testing import Child, Cluster, eventually, python

SIZE = 4096
AMPLE = 10_000
PIECES = [(7, 1000, 33), (3000, 0, 1), (4000, 4000, 96)]

# In a child: its engine and buffer, and its peer's name and address.
here = SimpleNamespace()


def start(name, seed, options):
    here.engine = hixl.Hixl()
    assert here.engine.initialize(name, options) == hixl.SUCCESS
    here.buffer = ctypes.create_string_buffer(random.Random(seed).randbytes(SIZE), SIZE)
    here.address = ctypes.addressof(here.buffer)
    status, here.handle = here.engine.register_mem(hixl.MemDesc(here.address, SIZE), hixl.MEM_HOST)
    assert status == hixl.SUCCESS and here.handle != 0
    return name, here.address


def meet(name, address):
    here.peer, here.peer_address = name, address


def contents():
    return here.buffer.raw


def connect():
    return here.engine.connect(here.peer, timeout_in_millis=AMPLE)


def describe(pieces):
    return [hixl.TransferOpDesc(here.address + local, here.peer_address + remote, length)
            for local, remote, length in pieces]


def move(op, pieces=((0, 0, SIZE),)):
    return here.engine.transfer_sync(here.peer, op, describe(pieces), AMPLE)


@contextlib.contextmanager
def engines(a_daemon, b_daemon, options={}):
    with Child(a_daemon) as a, Child(b_daemon) as b:
        a.call(meet, *b.call(start, f"{b_daemon.ip}:16001", 1, {}))
        b.call(meet, *a.call(start, f"{a_daemon.ip}:16000", 2, options))
        yield a, b


@pytest.fixture(scope="module")
def cluster():
    with Cluster() as running:
        yield running


@pytest.fixture(params=[0, 1], ids=["one node", "two nodes"])
def daemons(request, cluster):
    return cluster[0], cluster[request.param]


@pytest.fixture
def pair(daemons):
    with engines(*daemons) as started:
        yield started


def test_importing_starts_no_thread_and_needs_no_daemon():
    script = "import hixl, os; hixl.Hixl(); print(len(os.listdir('/proc/self/task')))"
    finished = python("-c", script, NPULINK_SOCKET="/nonexistent")
    assert (finished.returncode, finished.stdout) == (0, "1\n"), finished.stderr


def test_constants_and_structs():
    assert (hixl.SUCCESS, hixl.TIMEOUT, hixl.FAILED) == (0, 103901, 503900)
    assert hixl.OPTION_GLOBAL_RESOURCE_CONFIG == "GlobalResourceConfig"
    assert hixl.WRITE == hixl.TransferOp.WRITE and int(hixl.DISCONNECTING) == 6
    assert not hasattr(hixl, "COMPLETED")
    descriptor = hixl.TransferOpDesc(local_addr=1, remote_addr=2, len=3)
    descriptor.len = 4
    assert (descriptor.local_addr, descriptor.remote_addr, descriptor.len) == (1, 2, 4)
    assert hixl.GetTransferStatusArgs().max_query_count == 2**32 - 1
    with pytest.raises(AttributeError):
        hixl.TransferResult().status = hixl.TransferStatus.FAILED  # type: ignore[misc]


def test_errors_are_returned_before_initialize():
    engine = hixl.Hixl()
    assert engine.register_mem(hixl.MemDesc(64, 64), hixl.MEM_DEVICE) == (hixl.FAILED, 0)
    assert "not initialised" in str(acl.get_recent_err_msg())
    assert engine.connect("127.0.0.1:1") == hixl.FAILED
    assert engine.transfer_async("127.0.0.1:1", hixl.READ, []) == (hixl.FAILED, 0)
    assert engine.get_notifies() == (hixl.FAILED, [])
    assert engine.initialize("host:1") == hixl.PARAM_INVALID
    assert engine.initialize("127.0.0.1", {"foo": "1"}) == hixl.PARAM_INVALID
    engine.finalize()
    with pytest.raises(TypeError):
        engine.connect(16000)  # type: ignore[arg-type]


def test_capabilities():
    assert hixl.get_capability(hixl.AUTO_CONNECT) == (hixl.SUCCESS, hixl.FEATURE_SUPPORTED)
    assert hixl.get_capability(hixl.FeatureType(99)) == (hixl.SUCCESS, hixl.FEATURE_NOT_SUPPORTED)
    assert hixl.get_capability(hixl.FeatureType(-1))[0] == hixl.PARAM_INVALID


def check_life_cycle():
    engine = here.engine
    assert move(hixl.READ) == hixl.NOT_CONNECTED
    assert engine.connect(here.peer, 0) == hixl.PARAM_INVALID
    assert connect() == hixl.SUCCESS
    assert engine.initialize("127.0.0.1") == hixl.SUCCESS
    assert connect() == hixl.ALREADY_CONNECTED
    memory = hixl.MemDesc(here.address, SIZE)
    assert engine.register_mem(memory, hixl.MEM_HOST) == (hixl.SUCCESS, here.handle)
    assert engine.deregister_mem(0) == hixl.PARAM_INVALID
    assert engine.deregister_mem(here.handle) == hixl.SUCCESS
    assert engine.disconnect(here.peer, AMPLE) == hixl.SUCCESS
    assert engine.disconnect(here.peer) == hixl.NOT_CONNECTED
    engine.finalize()
    assert connect() == hixl.FAILED
    assert engine.initialize("127.0.0.1") == hixl.SUCCESS
    assert connect() == hixl.SUCCESS


def test_life_cycle(pair):
    pair[0].call(check_life_cycle)


def test_exactly_the_described_bytes_move(pair):
    a, b = pair
    assert a.call(connect) == hixl.SUCCESS
    source, expected = a.call(contents), bytearray(b.call(contents))
    for local, remote, length in PIECES:
        expected[remote:remote + length] = source[local:local + length]
    assert a.call(move, hixl.WRITE, PIECES) == hixl.SUCCESS
    assert b.call(contents) == expected
    assert a.call(move, hixl.READ) == hixl.SUCCESS
    assert a.call(contents) == expected
    assert a.call(move, hixl.READ, [(0, SIZE - 1, 2)]) == hixl.PARAM_INVALID
    assert b.call(move, hixl.READ) == hixl.NOT_CONNECTED


def check_requests():
    engine = here.engine
    status, request = engine.transfer_async(here.peer, hixl.READ, describe([(0, 0, 1024)]))
    assert status == hixl.SUCCESS
    done = hixl.TransferStatus.COMPLETED
    assert eventually(lambda: engine.get_transfer_status(request) == (hixl.SUCCESS, done))
    assert engine.get_transfer_status(request) == (hixl.PARAM_INVALID, hixl.TransferStatus.FAILED)
    assert engine.get_transfer_status(0)[0] == hixl.FAILED

    expected = set()
    seen: list[tuple] = []
    for at in range(1024, SIZE, 1024):
        args = hixl.TransferArgs()
        args.user_data = at
        _, request = engine.transfer_async(here.peer, hixl.READ, describe([(at, at, 1024)]), args)
        expected.add((request, at, done))

    def collect():
        _, results = engine.get_all_transfer_status(hixl.GetTransferStatusArgs(skip_waiting=True))
        seen.extend((result.req, result.user_data, result.status) for result in results)
        return len(seen) == 3

    assert eventually(collect) and set(seen) == expected
    assert engine.get_all_transfer_status() == (hixl.SUCCESS, [])


def test_requests_with_auto_connect(daemons):
    with engines(daemons[0], daemons[1], {hixl.OPTION_AUTO_CONNECT: "1"}) as (a, b):
        a.call(check_requests)
        assert a.call(contents) == b.call(contents)


def check_background_connects():
    engine = here.engine
    assert engine.connect_async(here.peer, AMPLE) == hixl.SUCCESS
    assert eventually(lambda: engine.get_async_connect_status(here.peer)[1] == hixl.CONNECTED)
    assert engine.get_all_async_connect_status() == (hixl.SUCCESS, {here.peer: hixl.CONNECTED})
    assert engine.disconnect_async(here.peer, AMPLE) == hixl.SUCCESS
    assert eventually(lambda: engine.get_all_async_connect_status() == (hixl.SUCCESS, {}))


def test_background_connects(pair):
    pair[0].call(check_background_connects)


def notify(name, message):
    return here.engine.send_notify(here.peer, hixl.NotifyDesc(name, message), AMPLE)


def notifies():
    status, arrived = here.engine.get_notifies()
    assert status == hixl.SUCCESS
    return [(each.name, each.notify_msg) for each in arrived]


def test_notifies(pair):
    a, b = pair
    assert a.call(connect) == hixl.SUCCESS
    assert a.call(notify, "größe", "x" * 1024) == hixl.SUCCESS
    assert a.call(notify, "raw", b"\0\xff") == hixl.SUCCESS
    assert a.call(notify, "long", "x" * 1025) == hixl.PARAM_INVALID
    assert b.call(notifies) == [("größe", "x" * 1024), ("raw", "\0\udcff")]
    assert b.call(notifies) == []


def start_reading():
    here.statuses = []
    here.reader = threading.Thread(target=lambda: here.statuses.append(move(hixl.READ)))
    here.reader.start()
    here.reader.join(0.2)
    return here.reader.is_alive()


def finish_reading():
    here.reader.join()
    return here.statuses


def test_other_threads_run_while_one_waits(cluster):
    with engines(cluster[0], cluster[1]) as (a, b):
        assert a.call(connect) == hixl.SUCCESS
        cluster[1].freeze()
        try:
            assert a.call(start_reading)
        finally:
            cluster[1].thaw()
        assert a.call(finish_reading) == [hixl.SUCCESS]
        assert a.call(contents) == b.call(contents)
