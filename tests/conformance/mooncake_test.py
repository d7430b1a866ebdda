"""Mooncake's class. tests/engines/mooncake_engines_test.py holds the real one to the same calls."""

import ctypes
import os
import sys
import time
from pathlib import Path
from typing import Any

import pytest

from npulink.mooncake import TransferEngine, TransferNotify, _names
from npulink_testing import Child, Cluster, eventually, python

CALLS = Path(__file__).with_name("mooncake_calls.py")
held: dict[str, Any] = {}


@pytest.fixture(scope="module")
def cluster():
    with Cluster() as started:
        yield started


@pytest.mark.parametrize("node", [0, 1], ids=["one node", "two nodes"])
def test_the_calls_of_engines_give_mooncakes_results(cluster, node):
    finished = python("-m", "npulink.mooncake", sys.executable, CALLS, cluster[0].ip,
                      cluster[node].ip, cluster[node].socket, daemon=cluster[0], timeout=60)
    assert (finished.returncode, finished.stdout) == (0, ""), finished.stderr


def test_only_the_command_sees_it_and_keeps_the_rest_of_mooncake(tmp_path):
    (tmp_path / "mooncake").mkdir()
    for module in "__init__", "engine", "store":
        (tmp_path / f"mooncake/{module}.py").write_text("class TransferEngine: pass")
    # The vendor's hixl is on the path wherever CANN is.
    (tmp_path / "hixl.py").write_text("raise ImportError")
    script = ("import npulink.mooncake, mooncake.engine as e, mooncake.store; "
              "print(e.TransferEngine is npulink.mooncake.TransferEngine)")
    path = f"{tmp_path}:{os.environ['PYTHONPATH']}"
    assert python("-c", script, PYTHONPATH=path).stdout == "False\n"
    assert python("-m", "npulink.mooncake", sys.executable, "-c", script,
                  PYTHONPATH=path).stdout == "True\n"
    assert "cannot run 'nothing'" in python("-m", "npulink.mooncake", "nothing").stderr


@pytest.mark.parametrize("name, parts", [
    ("127.0.0.1", ("127.0.0.1", 12001)), ("127.0.0.1:7:npu_3", ("127.0.0.1", 7)),
    ("::1", ("[::1]", 12001)), ("[::1]:7", ("[::1]", 7)), ("localhost:0", ("127.0.0.1", 0))])
def test_names_as_callers_write_them(name, parts):
    assert _names.split(name) == parts


def start(host, metadata="P2PHANDSHAKE"):
    engine = held["engine"] = TransferEngine()
    code = engine.initialize(host, metadata, "ascend", None)
    memory = held["memory"] = ctypes.create_string_buffer(b"abcdefgh")
    engine.register_memory(ctypes.addressof(memory), 8)
    return code, engine.get_rpc_port(), ctypes.addressof(memory)


def call(method, *arguments):
    return getattr(held["engine"], method)(*arguments)


def contents():
    return held["memory"].value


def test_a_host_that_is_not_the_nodes_is_named(cluster, capfd):
    with Child(cluster[0]) as child:
        assert child.call(start, cluster[1].ip)[0] == -1
    assert cluster[1].ip in capfd.readouterr().err


def test_with_a_metadata_server_the_name_is_the_callers_and_a_notify_follows_its_bytes(cluster):
    with Child(cluster[0]) as first, Child(cluster[1]) as second:
        here = first.call(start, cluster[0].ip)[2]
        name = f"{cluster[1].ip}:12345"
        code, port, there = second.call(start, name, "etcd://127.0.0.1:1")
        assert (code, port) == (0, 12345)
        assert first.call(call, "transfer_sync", name, here, there + 4, 4,
                          TransferEngine.TransferOpcode.Write, TransferNotify("a", "b")) == 0
        assert second.call(call, "get_notifies") == [TransferNotify("a", "b")]
        assert second.call(contents) == b"abcdabcd"


def test_a_frozen_peer_times_out_and_no_byte_lands_afterwards(cluster):
    with Child(cluster[0], MC_TRANSFER_TIMEOUT="1") as first, Child(cluster[1]) as second:
        here = first.call(start, cluster[0].ip)[2]
        _, port, there = second.call(start, cluster[1].ip)
        read = f"{cluster[1].ip}:{port}", [here], [there + 4], [4]
        second.freeze()
        began = time.monotonic()
        batch = first.call(call, "batch_transfer_async_read", *read)
        assert first.call(call, "transfer_check_status", batch) == 0
        assert first.call(call, "batch_transfer_sync_read", *read) == -1
        # Mooncake's least time-out is five seconds.
        assert time.monotonic() - began >= 5
        assert eventually(lambda: first.call(call, "transfer_check_status", batch) == -2)
        second.thaw()
        assert first.call(call, "transfer_sync_read", read[0], here + 7, there, 1) == 0
        assert first.call(contents) == b"abcdefga"
