"""npulink drain, on real daemons with work in flight."""

import concurrent.futures
import itertools
import json
import shutil
import subprocess
import threading

import npulink
import numpy as np
import pytest
from npulink import Outcome
from npulink_testing import BUILD, PATIENCE, Daemon, eventually, run
from python_rig import LAYOUT, NAME, random_tensors
from python_rig import cluster_fixture, pair_fixture  # noqa: F401

NPULINK = BUILD / "bin" / "npulink"


def drain(daemon, *options):
    return run(NPULINK, "drain", *options, daemon=daemon)


def state(daemon):
    return daemon.report("status")["drain"]


def refused(node):
    return pytest.raises(npulink.UnavailableError, match=f"node {node} is draining")


@pytest.fixture(autouse=True)
def serve_afterwards(cluster):
    yield
    for daemon in cluster[0], cluster[1]:
        assert drain(daemon, "--undo").returncode == 0


@pytest.mark.parametrize("node", [0, 1])
def test_nothing_new_begins_at_either_end_until_it_is_undone(pair, node):
    daemon = pair.cluster[node]
    finished = drain(daemon, "--json")
    assert (finished.returncode, json.loads(finished.stdout)["stage"]) == (0, "DRAINED")
    assert "draining  " in run(NPULINK, "status", daemon=daemon).stdout
    with npulink.Endpoint(socket=pair.cluster[1].socket) as newcomer:
        with refused(node):
            newcomer.link(NAME)
        with refused(node):
            pair.pull().wait()
        with refused(node):
            pair.prefill.push(pair.decode.cluster_id, pair.source, [1], pair.cache.id, [5]).wait()
        with refused(node):
            pair.claim().wait()
        assert not pair.received.any()

        assert drain(daemon, "--undo").returncode == 0
        assert state(daemon)["stage"] == "SERVING"
        newcomer.link(NAME)
    assert pair.nothing_landed_late()


def test_an_offer_holds_the_drain_is_named_and_can_be_claimed_layer_by_layer(pair):
    daemon = pair.cluster[0]
    offer = pair.offer(ready_layers=1, lease=PATIENCE)
    late = drain(daemon, "--timeout", "1")
    assert late.returncode == 1
    assert "0 transfers, 1 offer and 0 claims" in late.stderr
    assert "OFFERS" in late.stdout
    another = pair.offer("another")
    assert another.wait() != Outcome.DONE and "node 0 is draining" in str(another.error)

    with subprocess.Popen([NPULINK, "drain", "--socket", daemon.socket]) as waiting:
        claim = pair.claim(timeout=PATIENCE)
        assert eventually(lambda: pair.received.any())
        assert waiting.poll() is None
        offer.set_ready(LAYOUT.layers)
        claim.wait()
        assert (offer.wait(), waiting.wait(PATIENCE)) == (Outcome.DONE, 0)
    assert pair.has_only()


@pytest.mark.parametrize("node", [0, 1])
def test_a_claim_that_came_first_still_gets_its_offer(pair, node):
    claim = pair.claim(timeout=PATIENCE)
    assert eventually(lambda: pair.cluster[0].report("status")["sessions"][-1]["claims"] == 1)
    late = drain(pair.cluster[node], "--timeout", "0")
    assert (late.returncode, "1 claim" in late.stderr) == (1, True)
    assert pair.offer().wait() == Outcome.DONE
    claim.wait()
    assert pair.has_only()
    assert drain(pair.cluster[node]).returncode == 0


def test_an_offer_can_be_claimed_within_the_node():
    computed = random_tensors(1)
    received = np.zeros_like(computed)
    with (Daemon() as daemon, npulink.Endpoint(NAME, socket=daemon.socket) as prefill,
          npulink.Endpoint(socket=daemon.socket) as decode):
        peer, cache = decode.link(NAME), decode.register(list(received), LAYOUT)
        offer = prefill.offer("key", prefill.register(list(computed), LAYOUT), [3], lease=PATIENCE)
        assert drain(daemon, "--timeout", "1").returncode == 1
        decode.claim("key", peer, cache, [3]).wait()
        assert (offer.wait(), drain(daemon).returncode) == (Outcome.DONE, 0)
    assert (received[:, 3] == computed[:, 3]).all()


def test_a_stalled_transfer_is_named_and_then_ends_whole(pair):
    with pair.frozen_prefill_node():
        transfer = pair.pull(timeout=PATIENCE)
        late = drain(pair.cluster[1], "--timeout", "1")
        assert (late.returncode, "1 transfer," in late.stderr) == (1, True)
        assert "TRANSFER" in late.stdout
    transfer.wait()
    assert pair.has_only()
    assert drain(pair.cluster[1]).returncode == 0


def test_the_grace_lets_a_request_of_several_transfers_end(pair):
    daemon = pair.cluster[1]
    with pair.frozen_prefill_node():
        first = pair.pull([1], [5], timeout=PATIENCE)
        waiting = subprocess.Popen([NPULINK, "drain", "--grace", "30", "--socket", daemon.socket])
        assert eventually(lambda: state(daemon)["stage"] == "GRACE")
        second = pair.pull([2], [0], timeout=PATIENCE)
        assert eventually(lambda: state(daemon)["transfers"] == 2)
    first.wait()
    second.wait()
    assert (waiting.wait(PATIENCE), pair.has_only()) == (0, True)


@pytest.mark.parametrize("node", [0, 1])
def test_under_steady_load_it_ends_and_each_request_is_whole_or_untouched(pair, node):
    stop = threading.Event()
    outcomes: list[set] = [set() for _ in range(4)]

    def load(block):
        for round in itertools.takewhile(lambda _: not stop.is_set(), range(10**6)):
            pair.received[:, block] = 0
            key = f"{block}-{round}"
            offer = pair.offer(key, [block], lease=PATIENCE) if block % 2 else None
            try:
                (pair.claim(key, [block], timeout=PATIENCE) if offer else
                 pair.pull([block], [block], timeout=PATIENCE)).wait()
            except npulink.UnavailableError as error:
                assert f"node {node} is draining" in str(error)
                assert not pair.received[:, block].any()
                outcomes[block].add("refused")
                if offer:
                    offer.cancel()
            else:
                assert (pair.received[:, block] == pair.computed[:, block]).all()
                outcomes[block].add("whole")

    with concurrent.futures.ThreadPoolExecutor(len(outcomes)) as pool:
        loads = [pool.submit(load, block) for block in range(len(outcomes))]
        try:
            assert eventually(lambda: all(outcomes))
            finished = drain(pair.cluster[node], "--grace", "1", "--timeout", "20")
            assert finished.returncode == 0, finished.stdout + finished.stderr
            eventually(lambda: all(len(seen) == 2 for seen in outcomes), timeout=10)
            assert state(pair.cluster[node])["stage"] == "DRAINED"
        finally:
            stop.set()
        for each in loads:
            each.result()
    assert outcomes == [{"whole", "refused"}] * len(outcomes)


@pytest.mark.skipif(not shutil.which("grpcurl"),
                    reason="grpcurl is not on PATH; tests/run installs it where micromamba exists")
def test_the_health_service_shows_it(cluster):
    def health():
        target = f"unix://{cluster[0].socket}"
        answer = run("grpcurl", "-plaintext", target, "grpc.health.v1.Health/Check")
        return json.loads(answer.stdout)

    drain(cluster[0])
    assert health() == {"status": "NOT_SERVING"}
    drain(cluster[0], "--undo")
    assert health() == {"status": "SERVING"}


def test_bad_input_drains_nothing(cluster):
    assert drain(cluster[0], "--timeout", "soon").returncode == 2
    assert state(cluster[0])["stage"] == "SERVING"
