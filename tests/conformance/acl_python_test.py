"""The package acl, against a real daemon."""

import ast
import os
import subprocess
import sys
import threading
import weakref
from pathlib import Path

import pytest

import acl
from npulink_testing import BUILD, PATIENCE, SOURCE, Daemon, python

EXAMPLE = SOURCE / "client/examples/failure_modes.py"
EXAMPLE_OUTPUT = ("continue: wrote AB; synchronize gave 507013, then 0\n"
                  "stop: wrote A-; synchronize gave 507013, then 507013\n")
NO_BLOCK, BLOCK = 0, 1


def value(result):
    assert result[-1] == 0, acl.get_recent_err_msg()
    return result[0]


@pytest.fixture(scope="module", autouse=True)
def daemon():
    with Daemon("--product", "a2-inference") as started:
        os.environ["NPULINK_SOCKET"] = started.socket
        yield


@pytest.fixture
def stream():
    assert acl.rt.set_device(0) == 0
    created = value(acl.rt.create_stream())
    yield created
    assert acl.rt.destroy_stream_force(created) == 0
    assert acl.rt.reset_device_force(0) == 0


def test_init_and_devices(stream):
    assert [acl.init(), acl.init(""), acl.finalize(), acl.finalize()] == [0, 100002, 0, 100037]
    assert acl.init(EXAMPLE) == 100003
    assert acl.get_soc_name() == "Ascend910B4"
    assert acl.rt.get_device_count() == (8, 0)
    assert acl.rt.get_run_mode() == (1, 0)
    default = value(acl.rt.get_context())
    context = value(acl.rt.create_context(2))
    assert acl.rt.get_device() == (2, 0)
    assert acl.rt.destroy_context(context) == 0
    assert acl.rt.set_context(default) == 0
    free, total, ret = acl.rt.get_mem_info(1)
    assert 0 < free <= total and ret == 0


def test_failure_mode_and_attributes(stream):
    assert isinstance(stream, int) and stream > 0
    assert acl.rt.set_stream_failure_mode(stream, 1) == 0
    assert acl.rt.set_stream_failure_mode(stream, 1) == 207000
    assert acl.rt.get_stream_attribute(stream, 1) == ({"failureMode": 1}, 0)
    assert acl.rt.set_stream_attribute(0, 1, {"failureMode": 1}) == 0
    assert acl.rt.set_stream_failure_mode(0, 0) == 207000
    assert acl.rt.set_stream_attribute(stream, 3, {"userCustomTag": 9}) == 0
    assert acl.rt.set_stream_attribute(stream, 3, {}) == 100000
    assert acl.rt.get_stream_attribute(stream, 3) == ({"userCustomTag": 9}, 0)
    assert acl.rt.get_stream_attribute(stream, 6) == ({}, 107000)


def test_wrong_values_are_returned_and_wrong_types_raise(stream):
    for mode in (2, -1, 2**32, 2**64, 2**64 + 1):
        assert acl.rt.set_stream_failure_mode(stream, mode) == 107000
    for handle in (1, -1, stream + 2**64, -stream):
        assert acl.rt.synchronize_stream(handle) == 107017
    assert acl.rt.malloc(-1, 0) == (0, 207001)
    assert acl.rt.set_device(2**32) == 107001
    assert "aclrtSetDevice" in str(acl.get_recent_err_msg())
    assert acl.get_recent_err_msg() is None
    assert [acl.rt.peek_at_last_error(0), acl.rt.get_last_error(0)] == [107001, 107001]
    for arguments in [(stream,), (stream, "1"), (stream, 1.0), (None, 1), (stream, 1, 1)]:
        with pytest.raises(TypeError):
            acl.rt.set_stream_failure_mode(*arguments)
    assert acl.rt.set_stream_failure_mode(stream, 1) == 0


def test_copies_and_events(stream):
    data = bytes(range(256))
    device, host = value(acl.rt.malloc(256, 0)), value(acl.rt.malloc_host(256))
    start, end = value(acl.rt.create_event()), value(acl.rt.create_event_with_flag(9))
    assert acl.rt.query_event_status(end) == (0, 0)
    assert acl.rt.memcpy(device, 256, acl.util.bytes_to_ptr(data), 256, 1) == 0
    assert acl.rt.record_event(start, stream) == 0
    assert acl.rt.memset_async(device, 256, 255, 2, stream) == 0
    assert acl.rt.memcpy_async(host, 256, device, 256, 2, stream) == 0
    assert acl.rt.record_event(end, stream) == 0
    assert acl.rt.synchronize_event(end) == 0
    assert acl.util.ptr_to_bytes(host, 256) == b"\xff\xff" + data[2:]
    assert acl.rt.query_event_status(end) == (1, 0)
    assert value(acl.rt.event_elapsed_time(start, end)) >= 0
    assert [acl.rt.free(device), acl.rt.free_host(host), acl.rt.destroy_event(end)] == [0, 0, 0]


def test_callback_runs_while_another_thread_waits(stream):
    class Data(list):
        pass

    heard = []
    data = Data([1, "two"])
    launched = threading.Event()
    thread = threading.Thread(target=lambda: launched.wait() and acl.rt.process_report(-1))
    thread.start()
    assert acl.rt.subscribe_report(thread.ident or 0, stream) == 0
    assert acl.rt.launch_callback(lambda got: heard.append((threading.get_ident(), list(got))),
                                  data, BLOCK, stream) == 0
    kept = weakref.ref(data)
    del data
    assert acl.rt.stream_query(stream) == (1, 0)
    threading.Timer(0.05, launched.set).start()
    # This would time out if it held the interpreter lock.
    assert acl.rt.synchronize_stream_with_timeout(stream, PATIENCE * 1000) == 0
    thread.join()
    assert heard == [(thread.ident, [1, "two"])]
    assert kept() is None


def test_callback_that_raises_does_not_hold_the_stream(stream, monkeypatch):
    raised = []
    monkeypatch.setattr(sys, "unraisablehook", lambda report: raised.append(report.exc_type))
    assert acl.rt.subscribe_report(threading.get_ident(), stream) == 0
    assert acl.rt.launch_callback(lambda _: 1 / 0, [], BLOCK, stream) == 0
    assert acl.rt.process_report(-1) == 0
    assert acl.rt.synchronize_stream(stream) == 0
    assert raised == [ZeroDivisionError]


def test_exception_callback(stream):
    heard = []
    assert acl.rt.set_exception_info_callback(lambda info: heard.append(
        (acl.rt.get_stream_id_from_exception_info(info),
         acl.rt.get_error_code_from_exception_info(info)))) == 0
    doomed = value(acl.rt.malloc(1, 0))
    assert acl.rt.subscribe_report(threading.get_ident(), stream) == 0
    assert acl.rt.launch_callback(len, [], BLOCK, stream) == 0
    assert acl.rt.memset_async(doomed, 1, 0, 1, stream) == 0
    assert acl.rt.free(doomed) == 0
    assert acl.rt.process_report(-1) == 0
    assert acl.rt.synchronize_stream(stream) == 507013
    assert heard == [(value(acl.rt.stream_get_id(stream)), 507013)]
    assert acl.rt.set_exception_info_callback(None) == 0


BUSY_AT_EXIT = """
import acl, os, sys, threading, time
acl.rt.set_device(0)
stream, _ = acl.rt.create_stream()
failing = threading.Event()
acl.rt.set_exception_info_callback(lambda info: (failing.set(), time.sleep(0.001)))

def fail_for_ever():
    acl.rt.set_device(0)
    acl.rt.subscribe_report(threading.get_ident(), stream)
    while True:
        doomed, _ = acl.rt.malloc(1, 0)
        acl.rt.launch_callback(time.sleep, 0.001, 1, stream)
        acl.rt.memset_async(doomed, 1, 0, 1, stream)
        acl.rt.free(doomed)
        acl.rt.process_report(-1)

def poll_for_ever():
    while True:
        acl.rt.synchronize_stream_with_timeout(stream, 1)

for work in fail_for_ever, poll_for_ever:
    threading.Thread(target=work, daemon=True).start()
failing.wait()
if os.fork() == 0:
    sys.exit(acl.rt.synchronize_stream(stream) != 207006)
sys.exit(3 + os.wait()[1])
"""


def test_interpreter_exits_cleanly_in_the_middle_of_calls_and_callbacks():
    for _ in range(5):
        finished = python("-c", BUSY_AT_EXIT)
        assert (finished.returncode, finished.stderr) == (3, "")


def test_stubs_name_every_function():
    stubs = ast.parse((Path(acl.__file__).parent / "rt.pyi").read_text())
    declared = {node.name for node in stubs.body if isinstance(node, ast.FunctionDef)}
    assert declared == {name for name in dir(acl.rt) if not name.startswith("__")}


def test_example():
    finished = python(EXAMPLE)
    assert (finished.returncode, finished.stdout) == (0, EXAMPLE_OUTPUT), finished.stderr


def test_example_runs_from_an_installed_prefix(tmp_path):
    subprocess.run(["cmake", "--install", BUILD, "--component", "Unspecified", "--prefix",
                    tmp_path], check=True, capture_output=True)
    packages = tmp_path / "lib/python3/dist-packages"
    finished = python(EXAMPLE, PYTHONPATH=packages)
    assert (finished.returncode, finished.stdout) == (0, EXAMPLE_OUTPUT), finished.stderr
    assert (packages / "acl/rt.pyi").exists() and (packages / "acl/py.typed").exists()
