"""The package npulink: transfers, hand-overs, and the ways to wait for them."""

import asyncio
import concurrent.futures
import contextlib
import dataclasses
import os
import signal
import threading

import npulink
import numpy as np
import pytest
from npulink import Outcome
from npulink_testing import PATIENCE, Child, eventually
from python_rig import BLOCKS, LAYOUT, NAME, random_tensors
from python_rig import cluster_fixture, pair_fixture  # noqa: F401

KEPT: list[npulink.Offer] = []


@contextlib.contextmanager
def interrupted():
    """The block must block until Ctrl-C."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT))
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            yield
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, previous)


@pytest.mark.parametrize("checksum", [False, True])
def test_pull(pair, checksum):
    transfer = pair.pull(np.array([1, 2]), range(5, -1, -5), checksum=checksum)
    assert transfer.poll(PATIENCE)
    assert (transfer.outcome, transfer.error, transfer.cancel()) == (
        Outcome.DONE, None, Outcome.DONE)
    assert pair.has_only()


def test_push_of_some_tensors_by_the_end_that_did_not_link(pair):
    pair.prefill.push(pair.decode.cluster_id, pair.source, [1, 2], pair.cache.id, [5, 0],
                      tensors=range(1, 3)).wait()
    pair.computed[[0, 3]] = 0
    assert pair.has_only()


@pytest.mark.parametrize("start, error, words", [
    (lambda pair: pair.pull([1, BLOCKS]), npulink.InvalidArgumentError, "block"),
    (lambda pair: pair.pull([1, -1]), npulink.InvalidArgumentError, "remote_blocks"),
    (lambda pair: pair.pull([1]), npulink.InvalidArgumentError, "2 entries"),
    (lambda pair: pair.pull([1.0, 2.0]), TypeError, "remote_blocks"),
    (lambda pair: pair.pull(timeout=float("nan")), npulink.InvalidArgumentError, "timeout"),
    (lambda pair: pair.pull(timeout=None), TypeError, "timeout"),
    (lambda pair: pair.pull(tensors=range(5)), npulink.InvalidArgumentError, "tensors"),
    (lambda pair: pair.decode.pull(pair.peer, 9, [0], pair.cache, [0]), npulink.NotFoundError, "9"),
    (lambda pair: pair.decode.pull(9, 1, [0], pair.cache, [0]), npulink.StateError, "link"),
    (lambda pair: pair.decode.pull(pair.peer, 1, [0], pair.source, [0]),
     npulink.InvalidArgumentError, "another endpoint"),
    (lambda pair: pair.decode.offer("key", pair.decode.register(bytearray(1)), [0]),
     npulink.InvalidArgumentError, "KvLayout"),
    (lambda pair: pair.offer("k" * 513), npulink.InvalidArgumentError, "key"),
    (lambda pair: pair.claim(7), TypeError, "key"),
])
def test_a_mistake_is_named_and_moves_nothing(pair, start, error, words):
    with pytest.raises(error, match=words):
        start(pair).wait()
    assert pair.nothing_landed_late()


def test_endpoints_and_links(pair):
    with pytest.raises(npulink.UnavailableError, match="/no/such.sock"):
        npulink.Endpoint(socket="/no/such.sock")
    with pytest.raises(npulink.AlreadyExistsError, match=NAME):
        npulink.Endpoint(NAME, socket=pair.cluster[0].socket)
    with pytest.raises(npulink.Error, match="127.0.0.1:7999"):
        pair.decode.link("127.0.0.1:7999", timeout=0.2)
    with pair.decode.link(NAME) as again:
        assert again.cluster_id == pair.prefill.cluster_id != pair.decode.cluster_id
    assert pair.cluster[1].report("links") == []

    pair.prefill.close()
    with pytest.raises(npulink.StateError, match="closed"):
        pair.prefill.link(NAME)
    with npulink.Endpoint(NAME, cluster_id=2**64 - 1, socket=pair.cluster[0].socket) as prefill:
        with pair.decode.link(NAME) as peer:
            assert peer.cluster_id == 2**64 - 1
            prefill.close()
    assert pair.cluster[1].report("links") == []


def test_a_hand_over_layer_by_layer_after_its_claim(pair):
    claim = pair.claim(blocks=[0], skipped_blocks=1, checksum=True)
    with pair.offer(ready_layers=0) as offer:
        offer.set_ready(1)
        assert eventually(lambda: pair.received[:2, 0].all())
        assert not claim.poll(0.1) and claim.outcome is None and not pair.received[2:].any()
        pair.computed[2:] += 1
        offer.set_ready(2)
    claim.wait()
    assert offer.outcome == claim.outcome == Outcome.DONE
    assert pair.has_only([2], [0])


def test_a_hand_over_to_two_ranks_of_several_caches(pair):
    second = dataclasses.replace(LAYOUT, kv_heads=1, tensors_per_layer=1, element_type="own type")
    shared = np.arange(2 * BLOCKS * 32, dtype=np.int16).reshape(2, BLOCKS, 32)
    caches = [pair.source, pair.prefill.register(list(shared), second)]
    offer = pair.prefill.offer("key", caches, [6])
    for rank in range(2):
        with npulink.Endpoint(device=rank, socket=pair.cluster[1].socket) as decode:
            heads = decode.allocate_cache(dataclasses.replace(LAYOUT, tp_size=2, tp_rank=rank), 1)
            copy = np.zeros_like(shared[:, :1])
            whole = decode.register(list(copy),
                                    dataclasses.replace(second, tp_size=2, tp_rank=rank))
            assert offer.outcome is None
            decode.claim("key", [decode.link(NAME)], [heads, whole], [0]).wait()
        landed = np.stack([np.asarray(tensor) for tensor in heads.tensors])
        assert (landed == pair.computed[:, 6:7, :, 2 * rank:2 * rank + 2]).all()
        assert (copy == shared[:, 6:7]).all()
    assert offer.wait() is Outcome.DONE


def test_a_mismatch_names_the_field(pair):
    pair.cache = pair.decode.allocate_cache(dataclasses.replace(LAYOUT, head_size=4), BLOCKS)
    offer, claim = pair.offer(), pair.claim()
    with pytest.raises(npulink.InvalidArgumentError, match="head_size"):
        claim.wait()
    with pytest.raises(npulink.InvalidArgumentError, match="head_size"):
        claim.outcome
    assert offer.wait() is Outcome.CANCELLED


def test_both_ends_expire(pair):
    assert pair.offer("one", lease=0.05).wait() is Outcome.EXPIRED
    claim = pair.claim("other", timeout=0.05)
    with pytest.raises(TimeoutError):
        claim.wait()
    assert claim.outcome is Outcome.EXPIRED


def test_a_block_that_raises_cancels_both_ends(pair):
    claim = pair.claim()
    with pytest.raises(ZeroDivisionError), pair.offer(ready_layers=1) as offer:
        assert eventually(pair.received.any)
        raise ZeroDivisionError
    with pytest.raises(npulink.CancelledError):
        claim.wait()
    assert offer.outcome == claim.outcome == Outcome.CANCELLED


def test_closing_a_cache_cancels_its_hand_overs(pair):
    offer, claim = pair.offer("one", lease=1000), pair.claim("other", timeout=1000)
    pair.source.close()
    pair.cache.close()
    assert offer.poll(PATIENCE) and claim.poll(PATIENCE)
    assert offer.outcome == claim.outcome == Outcome.CANCELLED


def test_closing_an_endpoint_ends_a_wait_in_another_thread(pair):
    claim = pair.claim()
    threading.Timer(0.1, pair.decode.close).start()
    with pytest.raises(npulink.CancelledError):
        claim.wait()


def test_a_destination_block_may_not_repeat(pair):
    with pytest.raises(npulink.InvalidArgumentError, match="twice"):
        pair.pull([1, 2], [5, 5]).wait()
    with pair.offer(), pytest.raises(npulink.InvalidArgumentError, match="twice"):
        pair.claim(blocks=[5, 5]).wait()
    assert not pair.received.any()


@pytest.mark.parametrize("closed", ["endpoint", "cache"])
def test_no_close_returns_before_the_fence(pair, closed):
    owner = pair.decode if closed == "endpoint" else pair.cache
    closers = [threading.Thread(target=owner.close) for _ in range(2)]
    pair.cluster[1].freeze()
    try:
        for closer in closers:
            closer.start()
            closer.join(0.2)
        assert all(closer.is_alive() for closer in closers)
    finally:
        pair.cluster[1].thaw()
    for closer in closers:
        closer.join()


def test_closing_during_a_link_frees_the_name(pair):
    name, socket = "127.0.0.2:7005", pair.cluster[1].socket
    endpoint = npulink.Endpoint(name, socket=socket)
    with concurrent.futures.ThreadPoolExecutor() as pool, pair.frozen_prefill_node():
        linking = pool.submit(endpoint.link, NAME, timeout=10 * PATIENCE)
        assert not concurrent.futures.wait([linking], 0.2).done
        endpoint.close()
        npulink.Endpoint(name, socket=socket).close()
        assert isinstance(linking.exception(PATIENCE), npulink.Error)


def offer_the_first_layer(name):
    endpoint = npulink.Endpoint(name)
    cache = endpoint.register(list(random_tensors(1)), LAYOUT)
    KEPT.append(endpoint.offer("key", cache, [1, 2], ready_layers=1))


def test_a_claim_learns_that_its_peer_was_killed(pair):
    with Child(pair.cluster[0]) as prefill:
        prefill.call(offer_the_first_layer, "127.0.0.1:7001")
        pair.peer = pair.decode.link("127.0.0.1:7001")
        claim = pair.claim()
        assert eventually(pair.received.any)
        prefill.kill()
    with pytest.raises(npulink.PeerGoneError):
        claim.wait()
    assert claim.outcome is Outcome.PEER_GONE


def test_cancel_needs_no_peer(pair):
    with pair.frozen_prefill_node():
        assert pair.pull().cancel() is Outcome.CANCELLED
    assert pair.nothing_landed_late()


@pytest.mark.parametrize("wait", [lambda work: work.wait(), lambda work: work.poll(PATIENCE),
                                  asyncio.run])
def test_ctrl_c_cancels_and_fences(pair, wait):
    with pair.frozen_prefill_node():
        transfer = pair.pull()
        with interrupted():
            wait(transfer)
        assert transfer.outcome is Outcome.CANCELLED
    assert pair.nothing_landed_late()


def test_ctrl_c_interrupts_a_link(pair):
    with npulink.Endpoint(socket=pair.cluster[1].socket) as late, pair.frozen_prefill_node():
        with interrupted():
            late.link(NAME)


def test_many_awaits_share_one_descriptor(pair):
    def descriptors():
        return len(os.listdir("/proc/self/fd"))

    async def main():
        before = descriptors()
        claims = asyncio.gather(*(pair.claim(str(key)) for key in range(200)))
        await asyncio.sleep(0.05)
        assert descriptors() <= before + 1
        assert await asyncio.gather(*(pair.offer(str(key)) for key in range(200))) == (
            [Outcome.DONE] * 200)
        await claims
        assert eventually(lambda: descriptors() <= before)

    asyncio.run(main())
    assert pair.has_only()


def test_tasks_may_await_the_same_work_and_get_its_error(pair):
    async def main():
        claim = pair.claim(timeout=0.1)
        tasks = [asyncio.create_task(claim), asyncio.create_task(claim)]
        with pytest.raises(npulink.ExpiredError):
            await claim
        for error in await asyncio.gather(*tasks, return_exceptions=True):
            assert isinstance(error, npulink.ExpiredError)

    asyncio.run(main())


# With no patience, the task is cancelled before its first step.
@pytest.mark.parametrize("patience", [0, 0.05])
def test_cancelling_a_task_cancels_and_fences(pair, patience):
    async def main():
        transfer = pair.pull()
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(transfer, patience)
        assert transfer.outcome is Outcome.CANCELLED

    with pair.frozen_prefill_node():
        asyncio.run(main())
    assert pair.nothing_landed_late()


def test_the_loop_runs_while_a_cancellation_waits_for_the_daemon(pair):
    async def main():
        offer = pair.offer(ready_layers=1)
        task = asyncio.create_task(offer)
        pair.claim()
        assert eventually(pair.received.any)
        with pair.frozen_prefill_node():
            for _ in range(3):
                await asyncio.sleep(0.01)
                task.cancel()
            assert not task.done()
        await asyncio.wait([task])
        assert task.cancelled() and offer.outcome is Outcome.CANCELLED

    asyncio.run(main())
