"""Clients that share only the socket's folder with the node take the zero-copy path.

Bytes that are staged need a thread of the process that owns them. So a transfer that completes
while that process is stopped has used its memory directly.
"""

import contextlib
import os
import random
import signal
import types
from pathlib import Path
from typing import Any

import npulink
import pytest

from npulink_testing import BUILD, SOURCE, Child, Cluster, eventually
from sandbox import is_stopped, namespaces, sandbox, skip_without_namespaces

BLOCKS = 64
BLOCK_BYTES = 128 << 10
ORDER = random.Random(0).sample(range(BLOCKS), BLOCKS)
here = types.SimpleNamespace()


def pattern(seed):
    return random.Random(seed).randbytes(BLOCKS * BLOCK_BYTES)


def shuffled(data):
    return b"".join(data[block * BLOCK_BYTES:(block + 1) * BLOCK_BYTES] for block in ORDER)


def open_cache(name, seed, private):
    here.endpoint = npulink.Endpoint(name)
    shape = (BLOCKS, BLOCK_BYTES)
    tensor: Any = (memoryview(bytearray(BLOCKS * BLOCK_BYTES)).cast("B", shape) if private
                   else here.endpoint.allocate(shape))
    here.bytes = memoryview(tensor).cast("B")
    here.bytes[:] = pattern(seed)
    here.cache = here.endpoint.register(tensor, id=1)


def link(name):
    here.peer = here.endpoint.link(name)


def pull(timeout=20):
    here.endpoint.pull(here.peer, 1, ORDER, here.cache, range(BLOCKS), timeout=timeout).wait()


def push():
    here.endpoint.push(here.peer, here.cache, ORDER, 1, range(BLOCKS), timeout=20).wait()


def contents():
    return bytes(here.bytes)


class Contained(Child):
    """A client with a cache of pattern(seed), whose endpoint has its node's address."""

    def __init__(self, daemon, seed, private=False):
        code = [word for folder in (SOURCE, BUILD) for word in ("--ro-bind", folder, folder)]
        super().__init__(daemon, launcher=sandbox(
            *code, "--ro-bind", Path(daemon.socket).parent, "/run/npulink",
            "--unsetenv", "NPULINK_SOCKET"))
        self.name = f"{daemon.ip}:{7000 + seed}"
        self.call(open_cache, self.name, seed, private)
        [self.outer_pid] = [session["pid"] for session in daemon.report("status")["sessions"]
                            if session["endpoints"][0]["name"] == self.name]

    @contextlib.contextmanager
    def stopped(self):
        os.kill(self.outer_pid, signal.SIGSTOP)
        try:
            assert eventually(lambda: is_stopped(self.outer_pid))
            yield
            assert is_stopped(self.outer_pid)
        finally:
            os.kill(self.outer_pid, signal.SIGCONT)


@pytest.fixture(name="daemons", params=["one node", "two nodes"])
def daemons_fixture(request):
    skip_without_namespaces()
    with Cluster() as cluster:
        yield cluster[0], cluster[0 if request.param == "one node" else 1]


def test_bytes_move_while_their_owner_is_stopped(daemons):
    with Contained(daemons[0], seed=1) as passive, Contained(daemons[1], seed=2) as active:
        apart = [namespaces(pid) for pid in (passive.outer_pid, active.outer_pid, daemons[0].pid)]
        assert len(set.union(*apart)) == sum(map(len, apart))
        active.call(link, passive.name)

        with passive.stopped():
            active.call(pull)
        assert active.call(contents) == shuffled(pattern(1))

        with passive.stopped():
            active.call(push)
        assert passive.call(contents) == shuffled(shuffled(pattern(1)))


def test_private_memory_moves_only_while_its_owner_runs(daemons):
    with (Contained(daemons[0], seed=1, private=True) as passive,
          Contained(daemons[1], seed=2) as active):
        active.call(link, passive.name)
        with passive.stopped(), pytest.raises(npulink.ExpiredError):
            active.call(pull, timeout=0.5)
        active.call(pull)
        assert active.call(contents) == shuffled(pattern(1))
