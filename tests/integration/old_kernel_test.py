"""Daemons and clients where the kernel, or a container's profile, has nothing after Linux 4.19.

As a program, this runs a command in that way: old_kernel_test.py ERRNO COMMAND...
"""

import ctypes
import errno
import os
import platform
import signal
import struct
import sys

import pytest

# The calls that came after 4.19 have these numbers and higher ones, on every architecture.
FIRST_NEW_CALL, CLONE3 = 424, 435
MADVISE, CLONE = {"x86_64": (28, 56), "aarch64": (233, 220)}[platform.machine()]
MADV_COLD, MADV_HWPOISON = 20, 100


def forbid_new_calls(code):
    load, equal, at_least, give = 0x20, 0x15, 0x35, 0x06
    fail, allow = 0x50000, 0x7FFF0000
    program = [
        (load, 0, 0, 0),
        # Profiles say that this one is missing, since the C library then makes threads the old way.
        (equal, 0, 1, CLONE3), (give, 0, 0, fail | errno.ENOSYS),
        (at_least, 0, 1, FIRST_NEW_CALL), (give, 0, 0, fail | code),
        (equal, 0, 4, MADVISE), (load, 0, 0, 32), (at_least, 0, 2, MADV_COLD),
        (at_least, 1, 0, MADV_HWPOISON), (give, 0, 0, fail | errno.EINVAL),
        (give, 0, 0, allow)]
    filters = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in program))
    libc, word = ctypes.CDLL(None), ctypes.c_ulong
    no_new_privileges, set_seccomp, by_filter = 38, 22, 2
    assert libc.prctl(no_new_privileges, word(1), word(0), word(0), word(0)) == 0
    assert libc.prctl(set_seccomp, word(by_filter),
                      struct.pack("HP", len(program), ctypes.addressof(filters))) == 0


if __name__ == "__main__":
    forbid_new_calls(int(sys.argv[1]))
    os.execv(sys.argv[2], sys.argv[2:])

import npulink  # noqa: E402
from npulink_testing import BUILD, Child, Cluster, eventually  # noqa: E402

DATA = bytes(range(256)) * 4096
endpoints = []


@pytest.fixture(params=[errno.ENOSYS, errno.EPERM], ids=["old kernel", "old profile"])
def launcher(request):
    return [sys.executable, __file__, str(request.param)]


@pytest.fixture
def cluster(launcher, tmp_path):
    (tmp_path / "npulink").symlink_to(BUILD / "bin/npulink")
    daemon = tmp_path / "npulinkd"
    daemon.write_text(f'#!/bin/sh\nexec {" ".join(launcher)} {BUILD}/bin/npulinkd "$@"\n')
    daemon.chmod(0o755)
    with Cluster(programs=tmp_path) as started:
        yield started


def new_memory(endpoint, private):
    tensor = bytearray(len(DATA)) if private else endpoint.allocate((len(DATA),), "uint8")
    return memoryview(tensor).cast("B", (4, len(DATA) // 4))


def serve(private):
    with pytest.raises(OSError):
        os.pidfd_open(os.getpid())
    endpoints.append(endpoint := npulink.Endpoint("127.0.0.1:26000"))
    memory = new_memory(endpoint, private)
    memory.cast("B")[:] = DATA
    endpoint.register(memory, id=1)


def pull(private):
    with npulink.Endpoint() as endpoint:
        memory = new_memory(endpoint, private)
        endpoint.pull(endpoint.link("127.0.0.1:26000"), 1, range(4), endpoint.register(memory),
                      range(4)).wait()
        return memory.tobytes()


def leave_a_child_with_the_sockets():
    """A bare system call runs no fork handler."""
    libc = ctypes.PyDLL(None)
    child = libc.syscall(*map(ctypes.c_long, (CLONE, signal.SIGCHLD, 0, 0, 0, 0)))
    if child == 0:
        libc.sleep(60)
        libc._exit(0)
    return child


@pytest.mark.parametrize("private", [False, True])
def test_bytes_move_between_nodes(cluster, launcher, private):
    with Child(cluster[0], launcher) as prefill, Child(cluster[1], launcher) as decode:
        prefill.call(serve, private)
        assert decode.call(pull, private) == DATA


def test_a_death_is_seen_although_a_child_holds_the_sockets(cluster, launcher):
    with Child(cluster[0], launcher) as prefill:
        prefill.call(serve, False)
        child = prefill.call(leave_a_child_with_the_sockets)
        try:
            assert not eventually(lambda: not cluster[0].report("status")["sessions"], timeout=1.5)
            prefill.kill()
            assert eventually(lambda: not cluster[0].report("status")["sessions"])
        finally:
            os.kill(child, signal.SIGKILL)
