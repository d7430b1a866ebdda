"""Only that the benchmark works: no test judges a time."""

from pathlib import Path

import pytest
import python_bench_party as party
from npulink_testing import Child, Daemon, python


def test_it_runs():
    finished = python(Path(__file__).with_name("python_bench.py"), "--rounds", "1", "--runs", "1",
                      "--pool-mib", "40", timeout=100)
    assert finished.returncode == 0, finished.stderr
    assert [line.split()[:2] for line in finished.stdout.splitlines()] == [
        [transport, name] for transport in ("shm", "tcp")
        for name in ("C++", "npulink", "llm_datadist")]


def test_it_notices_a_block_that_did_not_arrive():
    with Daemon() as daemon, Child(daemon) as prefill, Child(daemon) as decode:
        prefill.call(party.begin, "npulink", party.PREFILL, daemon.ip, 2)
        decode.call(party.begin, "npulink", party.DECODE, daemon.ip, 2)
        decode.call(party.pull, [0], [1])
        with pytest.raises(ValueError, match="block 1 of tensor 0"):
            decode.call(party.check, [1], [1])
