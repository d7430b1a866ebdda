"""Hand-overs as a scheduler uses them: reserved, renewed, released, rejected and polled."""

import dataclasses
import time

import numpy as np
import pytest

import npulink
from npulink import Outcome, PeerState
from npulink.vllm._messages import Blocks, Load, Step, Ticket
from npulink.vllm._worker import Worker
from npulink_testing import PATIENCE, Child, Cluster, eventually

LAYOUT = npulink.KvLayout(layers=1, tensors_per_layer=1, kv_heads=2, head_size=8,
                          element_type="uint8", block_tokens=4)
SHORT = 0.3
FROM, TO = [1, 2, 7], [4, 0, 5]
held = []


class Pair:
    def __init__(self, prefill, decode):
        self.prefill, self.decode = prefill, decode
        self.sent = np.random.default_rng(17).integers(1, 256, (8, 4, 2, 8), np.uint8)
        self.got = np.zeros_like(self.sent)
        self.source = prefill.register(self.sent, LAYOUT, remote_accessible=False)
        self.cache = decode.register(self.got, LAYOUT)
        self.peer = decode.link(prefill.name)

    def offer(self, key="key", **options):
        return self.prefill.offer(key, self.source, FROM, **options)

    def claim(self, key="key", **options):
        return self.decode.claim(key, self.peer, self.cache, TO, **options)

    def reserve(self):
        [reservation] = self.decode.reserve("key", self.peer)
        self.settle()
        return reservation

    def settle(self):
        """Returns when prefill's daemon has heard all that decode has said."""
        self.decode.release("no such key", self.peer)[0].wait()

    def check_claim(self, **options):
        self.got[:] = 0
        self.claim(**options).wait()
        assert (self.got[TO] == self.sent[FROM]).all()


@pytest.fixture(scope="module")
def cluster():
    with Cluster() as started:
        yield started


@pytest.fixture(params=[0, 1], ids=["one node", "two nodes"])
def pair(cluster, request):
    with (npulink.Endpoint("auto", socket=cluster[0].socket) as prefill,
          npulink.Endpoint(socket=cluster[request.param].socket) as decode):
        yield Pair(prefill, decode)


def test_a_renewed_lease_runs_anew(pair):
    offer = pair.offer(lease=SHORT)
    offer.renew(PATIENCE)
    assert not offer.poll(2 * SHORT)
    offer.renew(0.01)
    assert offer.poll(PATIENCE / 2) and offer.outcome is Outcome.EXPIRED
    offer.renew(PATIENCE)


def test_a_reservation_holds_the_lease_until_the_claim(pair):
    reservation = pair.reserve()
    offer = pair.offer(lease=0.01)
    # The library looks at a held offer once a second.
    assert not offer.poll(1.3)
    pair.check_claim()
    assert offer.wait() is reservation.wait() is Outcome.DONE


def test_an_overdue_offer_expires_with_its_last_reservation(pair):
    offer = pair.offer()
    first, second = pair.reserve(), pair.reserve()
    offer.renew(0.01)
    first.cancel()
    assert not offer.poll(SHORT)
    second.cancel()
    assert offer.wait() is Outcome.EXPIRED


def reserve_at(name):
    held.append(endpoint := npulink.Endpoint())
    peer = endpoint.link(name)
    endpoint.reserve("key", peer)
    endpoint.release("no such key", peer)[0].wait()


def test_a_dead_decode_holds_no_lease(cluster, pair):
    with Child(cluster[1]) as decode:
        decode.call(reserve_at, pair.prefill.name)
        offer = pair.offer(lease=0.01)
        assert not offer.poll(SHORT)
        decode.kill()
        assert offer.wait() is Outcome.EXPIRED


@pytest.mark.parametrize("offer_first", [True, False])
def test_a_release_ends_one_offer(pair, offer_first):
    offer = pair.offer() if offer_first else None
    # Each rank of a decode may release.
    for _ in range(2):
        pair.decode.release("key", pair.peer)[0].wait()
    assert (offer or pair.offer()).wait() is Outcome.CANCELLED
    again = pair.offer()
    pair.check_claim()
    assert again.wait() is Outcome.DONE


@pytest.mark.parametrize("claim_first", [True, False])
def test_a_rejection_ends_claims_and_reservations(pair, claim_first):
    if not claim_first:
        pair.prefill.reject("key")
    waiting = pair.claim(timeout=2 * PATIENCE), pair.reserve()
    if claim_first:
        pair.prefill.reject("key")
    for operation in waiting:
        assert operation.poll(PATIENCE) and "rejected" in str(operation.error)


def test_a_kept_offer_serves_claims_until_it_is_released(pair):
    offer = pair.offer(ready_layers=0)
    assert pair.claim(keep_offer=True).cancel() is Outcome.CANCELLED
    offer.set_ready(1)
    for _ in range(20):
        pair.check_claim(keep_offer=True)
    assert not offer.poll()
    pair.decode.release("key", pair.peer)
    assert offer.wait() is Outcome.DONE


@pytest.mark.parametrize("turns, outcome", [
    ("claim claim claim", Outcome.DONE), ("release claim claim", Outcome.DONE),
    ("claim release release", Outcome.DONE), ("release release release", Outcome.CANCELLED),
    ("fail claim claim", Outcome.CANCELLED)])
def test_an_offer_serves_its_claimants(pair, turns, outcome):
    offer = pair.offer(claimants=3)
    for turn in turns.split():
        pair.settle()
        assert not offer.poll(0.02)
        if turn == "claim":
            pair.check_claim()
        elif turn == "release":
            pair.decode.release("key", pair.peer)
        else:
            assert pair.claim(skipped_blocks=1).poll(PATIENCE)
    assert offer.wait() is outcome


def test_claimants_may_differ_in_their_ranks(pair):
    offer = pair.offer(claimants=2)
    halves = np.zeros((2, 8, 4, 1, 8), np.uint8)
    first, second = (
        pair.decode.register(half, dataclasses.replace(LAYOUT, tp_size=2, tp_rank=rank))
        for rank, half in enumerate(halves))
    pair.decode.claim("key", pair.peer, first, TO).wait()
    pair.check_claim()
    with pytest.raises(npulink.InvalidArgumentError, match="claimed already"):
        pair.claim().wait()
    pair.decode.claim("key", pair.peer, second, TO).wait()
    assert offer.wait() is Outcome.DONE
    assert (np.concatenate(halves, 2)[TO] == pair.sent[FROM]).all()


def test_an_early_release_leaves_the_other_claimants_waiting(cluster, pair):
    claim = pair.claim()
    pair.settle()
    with npulink.Endpoint(socket=cluster[1].socket) as other:
        other.release("key", other.link(pair.prefill.name))[0].wait()
    assert pair.offer(claimants=2).wait() is Outcome.DONE
    claim.wait()


def test_blocks_land_as_the_offer_grows(pair):
    claim = pair.claim()
    offer = pair.prefill.offer("key", pair.source, FROM[:1], growing=True)
    assert eventually(lambda: (pair.got[TO[0]] == pair.sent[FROM[0]]).all())
    offer.extend(FROM[1:], ready_layers=0)
    assert not claim.poll(SHORT) and not pair.got[TO[1:]].any()
    offer.set_ready(1)
    assert eventually(lambda: (pair.got[TO] == pair.sent[FROM]).all())
    assert not claim.poll(0.05) and claim.payload == b""
    offer.finish(bytes(range(256)) * 4)
    claim.wait()
    assert claim.payload == bytes(range(256)) * 4 and offer.wait() is Outcome.DONE
    with pytest.raises(npulink.InvalidArgumentError, match="finished"):
        offer.extend([0])


@pytest.mark.parametrize("more", [[], [3, 4, 5]])
def test_an_offer_that_grows_to_another_length_fails_its_claim(pair, more):
    claim = pair.claim()
    offer = pair.prefill.offer("key", pair.source, FROM[:1], growing=True)
    with pytest.raises(npulink.InvalidArgumentError, match="block 8"):
        offer.extend([8])
    offer.extend(more)
    offer.finish()
    with pytest.raises(npulink.InvalidArgumentError, match="blocks lists 3"):
        claim.wait()


@pytest.mark.parametrize("growing", [False, True])
def test_a_claim_takes_a_range(pair, growing):
    offer = pair.offer(growing=growing)
    pair.decode.claim("key", pair.peer, pair.cache, [6], skipped_blocks=1, partial=True).wait()
    assert (pair.got[6] == pair.sent[FROM[1]]).all() and not np.delete(pair.got, 6, 0).any()
    assert offer.wait() is Outcome.DONE


def test_a_block_behind_the_window_cannot_be_claimed(pair):
    pair.prefill.offer("key", pair.source, FROM[1:], skipped_blocks=1)
    with pytest.raises(npulink.InvalidArgumentError, match="skipped_blocks is 0 here, but 1"):
        pair.claim().wait()


def test_a_peer_has_its_state():
    with (Cluster() as own, npulink.Endpoint("auto", socket=own[0].socket) as prefill,
          npulink.Endpoint(socket=own[1].socket) as decode):
        peer = decode.link(prefill.name)
        assert peer.state is PeerState.READY
        own[0].kill()
        assert eventually(lambda: peer.state is PeerState.SUSPENDED)
        own[0].restart()
        assert eventually(lambda: peer.state is PeerState.READY)
        prefill.close()
        assert eventually(lambda: peer.state is PeerState.FAULTED)
        peer.unlink(force=True)
        assert peer.state is PeerState.CLOSED


def test_the_connector_leaves_no_reservation_behind(cluster, pair):
    # Decode's second rank claims only from prefill's second, and the first has no offer left.
    half = dataclasses.replace(LAYOUT, kv_heads=4, tp_size=2, tp_rank=1)
    with npulink.Endpoint("auto", socket=cluster[0].socket) as second:
        second.offer("key", second.register(pair.sent, half), FROM)
        worker = Worker(pair.decode, [(0, pair.decode.register(pair.got, half))], 8, PATIENCE)
        ranks = [(each.name, each.cluster_id) for each in (pair.prefill, second)]
        worker.start(Step({"request": Ticket("key", [ranks], {})},
                          {"request": Load([Blocks(TO, 0)])}))
        assert eventually(lambda: worker.take_results().loaded)
        assert (pair.got[TO] == pair.sent[FROM]).all()
        assert pair.offer(lease=0.01).poll(PATIENCE)
        worker.close()


def test_a_cache_for_offers_cannot_be_pulled(pair):
    with pytest.raises(npulink.InvalidArgumentError):
        pair.decode.pull(pair.peer, pair.source.id, FROM, pair.cache, TO).wait()
    assert not pair.got.any()


def test_finished_gives_each_operation_once(pair):
    kept = pair.offer("kept")
    pair.offer("dropped")
    assert pair.prefill.finished() == []
    pair.offer("expired", lease=0.01)
    for key in "kept", "dropped":
        pair.claim(key).wait()
    ended = []

    def all_have_ended():
        ended.extend(pair.prefill.finished())
        return len(ended) >= 3

    assert eventually(all_have_ended)
    assert sorted((each.key, each.outcome) for each in ended) == [
        ("dropped", Outcome.DONE), ("expired", Outcome.EXPIRED), ("kept", Outcome.DONE)]
    assert kept in ended and pair.prefill.finished() == []


def test_nothing_that_starts_work_waits_for_the_daemon(cluster, pair):
    cluster[0].freeze()
    try:
        began = time.monotonic()
        offer = pair.offer(ready_layers=0)
        offer.set_ready(1)
        offer.renew(PATIENCE)
        pair.prefill.reject("other")
        # A call that waited would take ten seconds.
        assert pair.prefill.finished() == [] and time.monotonic() - began < 5
    finally:
        cluster[0].thaw()
    pair.check_claim()


@pytest.mark.parametrize("view", [
    pytest.param(lambda memory: memory.reshape(8, 2, 4, 2, 8)[:, 1], id="K and V in a block"),
    pytest.param(lambda memory: memory.reshape(8, 128)[:, :64].reshape(8, 4, 2, 8), id="padded")])
def test_strided_views_are_filled_in_place(pair, view):
    memory, expected = np.zeros(1024, np.uint8), np.zeros(1024, np.uint8)
    view(expected)[TO] = pair.sent[FROM]
    pair.offer()
    pair.decode.claim("key", pair.peer, pair.decode.register(view(memory), LAYOUT), TO).wait()
    assert expected.any() and (memory == expected).all()
