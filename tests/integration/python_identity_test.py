"""The package npulink: work reaches the process that it was meant for, or fails."""

import npulink
import pytest
from npulink_testing import Child, Daemon, eventually
from python_rig import LAYOUT, NAME, random_tensors
from python_rig import cluster_fixture, pair_fixture  # noqa: F401

TWIN = "127.0.0.1:7001"
KEPT: list[npulink.Endpoint] = []


@pytest.fixture(name="twin")
def twin_fixture(pair):
    """Another prefill with the same cluster id and cache id, and its tensors."""
    with npulink.Endpoint(TWIN, cluster_id=pair.prefill.cluster_id,
                          socket=pair.cluster[0].socket) as endpoint:
        tensors = random_tensors(1)
        yield endpoint, endpoint.register(list(tensors), LAYOUT), tensors


def test_a_second_holder_of_a_cluster_id_is_refused(pair, twin):
    with pytest.raises(npulink.StateError, match="is taken") as refusal:
        pair.decode.link(TWIN)
    assert NAME in str(refusal.value) and TWIN in str(refusal.value)
    pair.pull().wait()
    assert pair.has_only()


@pytest.mark.parametrize("start", [
    lambda pair: pair.pull(),
    lambda pair: pair.claim(),
    lambda pair: pair.decode.push(pair.peer, pair.cache, [0], pair.source.id, [0])])
def test_a_peer_does_not_reach_the_next_holder_of_its_id(pair, twin, start):
    endpoint, cache, tensors = twin
    pair.peer.unlink()
    successor = pair.decode.link(TWIN)
    offer = endpoint.offer("key", cache, [1, 2])
    with pytest.raises(npulink.StateError):
        start(pair).wait()
    assert offer.cancel() is npulink.Outcome.CANCELLED
    assert (tensors == random_tensors(1)).all() and not pair.received.any()

    pair.peer.unlink(force=True)
    pair.peer, pair.computed = successor, tensors
    pair.pull().wait()
    assert pair.has_only()


def test_a_peer_belongs_to_the_endpoint_that_made_it(pair):
    with pytest.raises(npulink.InvalidArgumentError, match="another endpoint"):
        pair.prefill.pull(pair.peer, pair.cache.id, [0], pair.source, [0])


def listen(name):
    KEPT.append(npulink.Endpoint(name, cluster_id=5))


def is_told_of_a_lost_name():
    try:
        KEPT[0].link(TWIN).unlink()
    except npulink.Error as error:
        return "took this endpoint's name" in str(error)
    return False


def test_an_endpoint_whose_name_was_taken_in_a_restart_is_told_and_gets_it_back():
    with Daemon() as daemon, Child(daemon) as owner:
        owner.call(listen, NAME)
        owner.freeze()
        daemon.restart()
        with npulink.Endpoint(TWIN, socket=daemon.socket) as caller:
            with npulink.Endpoint(NAME, socket=daemon.socket):
                owner.thaw()
                assert eventually(lambda: owner.call(is_told_of_a_lost_name))
                assert not owner.call(is_told_of_a_lost_name)
            assert caller.link(NAME).cluster_id == 5
