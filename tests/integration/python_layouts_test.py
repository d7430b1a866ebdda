"""Hand-overs between caches that lie differently in memory, against NumPy's own indexing."""

import dataclasses
import itertools
import random

import numpy as np
import pytest

import npulink
from npulink import KvAxes, Outcome
from npulink_testing import Cluster

AXES = "layer", "kv", "block", "token", "head", "element"
HEADS, ELEMENTS, MOST_RANKS = 6, 3, 6


@pytest.fixture(scope="module")
def ends():
    """These are prefill's endpoints, and decode's with their links to all of those."""
    with Cluster() as cluster:
        prefills = [npulink.Endpoint("auto", socket=cluster[0].socket) for _ in range(MOST_RANKS)]
        decodes = [npulink.Endpoint(socket=cluster[rank % 2].socket) for rank in range(MOST_RANKS)]
        yield prefills, [(each, [each.link(to.name) for to in prefills]) for each in decodes]
        for endpoint in prefills + decodes:
            endpoint.close()


class Share:
    """One rank's cache of one group, in a random order of axes and with padded pages."""

    def __init__(self, draw, endpoint, layers, block_tokens, tokens, **rank):
        heads = HEADS // rank["tp_size"]
        self.layers, self.block_tokens = layers, block_tokens
        self.heads = slice(rank["tp_rank"] * heads, (rank["tp_rank"] + 1) * heads)
        count = -(-tokens // block_tokens)
        self.blocks = draw.sample(range(count + 2), count)
        order = [*draw.sample(AXES[:3], 3), *draw.sample(AXES[3:5], 2), "element"]
        sizes = dict(zip(AXES, (len(layers), 2, count + 2, block_tokens, heads, ELEMENTS)))
        shape = [sizes[axis] for axis in order]
        page = int(np.prod(shape[3:]))
        padded = (*shape[:3], page + draw.choice([0, 5]))
        self.memory = (np.asarray(endpoint.allocate(padded, "uint16")) if draw.random() < 0.7
                       else np.empty(padded, np.uint16))
        self.memory[:] = 0
        self.view = self.memory[..., :page].reshape(shape).transpose(*map(order.index, AXES))
        self.cache = endpoint.register(
            self.view, KvAxes(" ".join(AXES), first_layer=layers.start, **rank))

    def put(self, request, tokens, layers=None):
        for token in tokens:
            block, place = divmod(token, self.block_tokens)
            self.view[:layers, :, self.blocks[block], place] = request[
                self.layers.start:self.layers.stop, :, token, self.heads][:layers]


def deploy(draw, endpoints, groups):
    """Gives the tp_size, and each rank's shares."""
    tp_size, pp_size = draw.choice([(1, 1), (2, 1), (3, 1), (6, 1), (1, 2), (2, 3), (3, 2)])
    cuts = [[0, *sorted(draw.sample(range(1, layers), pp_size - 1)), layers]
            for layers, _ in groups]
    sizes = [draw.choice([1, 2, 4, 8]) for _ in groups]
    ranks = itertools.product(range(pp_size), range(tp_size))
    return tp_size, [
        [Share(draw, endpoint, range(*cut[stage:stage + 2]), size, tokens, tp_size=tp_size,
               tp_rank=rank, pp_size=pp_size, pp_rank=stage)
         for (_, tokens), cut, size in zip(groups, cuts, sizes)]
        for endpoint, (stage, rank) in zip(endpoints, ranks)]


def grow(draw, offer, shares, requests, skipped):
    """Writes each block of each layer only just before the offer says that it is ready."""
    marks = [sorted(draw.choices(range(skip, len(share.blocks) + 1), k=2))
             for share, skip in zip(shares, skipped)]
    marks = [[skip, *middle, len(share.blocks)]
             for share, skip, middle in zip(shares, skipped, marks)]
    most_layers = max(len(share.layers) for share in shares)
    for step in range(3):
        offer.extend([share.blocks[mark[step]:mark[step + 1]]
                      for share, mark in zip(shares, marks)], ready_layers=0)
        for layers in range(1, most_layers + 1):
            for share, mark, request in zip(shares, marks, requests):
                share.put(request, range(*(each * share.block_tokens
                                           for each in mark[step:step + 2])), layers)
            # The next blocks make these ready without a word.
            if layers < most_layers or step == 2:
                offer.set_ready(layers)
    offer.finish(b"first token")


@pytest.mark.parametrize("seed", range(60))
def test_any_two_deployments_exchange_a_request(ends, seed):
    draw, key = random.Random(seed), f"request {seed}"
    groups = [(draw.randint(3, 5), draw.randint(1, 30)) for _ in range(draw.randint(1, 3))]
    requests = [np.random.default_rng(seed).integers(1, 65536, (layers, 2, 32, HEADS, ELEMENTS))
                for layers, _ in groups]
    tp_size, sources = deploy(draw, ends[0], groups)
    _, destinations = deploy(draw, [endpoint for endpoint, _ in ends[1]], groups)
    # Decode has a prefix, and prefill has dropped part of that, as behind a sliding window.
    skipped = [draw.randint(0, len(share.blocks) - 1) for share in destinations[0]]
    dropped = [draw.randint(0, skip * to.block_tokens // share.block_tokens)
               for skip, to, share in zip(skipped, destinations[0], sources[0])]

    claims = [endpoint.claim(
        key, [peers[first:first + tp_size] for first in range(0, len(sources), tp_size)],
        [share.cache for share in shares],
        [share.blocks[skip:] for share, skip in zip(shares, skipped)], skipped_blocks=skipped,
        checksum=seed % 3 == 0) for (endpoint, peers), shares in zip(ends[1], destinations)]
    offers = []
    for endpoint, shares in zip(ends[0], sources):
        caches = [share.cache for share in shares]
        if draw.random() < 0.5:
            offers.append(endpoint.offer(key, caches, [], skipped_blocks=dropped, growing=True))
            grow(draw, offers[-1], shares, requests, dropped)
            continue
        for share, request in zip(shares, requests):
            share.put(request, range(len(share.blocks) * share.block_tokens))
        offers.append(endpoint.offer(
            key, caches, [share.blocks[skip:] for share, skip in zip(shares, dropped)],
            skipped_blocks=dropped, payload=b"first token"))

    for claim, shares in zip(claims, destinations):
        claim.wait()
        assert claim.payload == b"first token"
        for share, source, request, skip in zip(shares, sources[0], requests, skipped):
            got = share.memory.copy()
            share.memory[:] = 0
            end = min(len(each.blocks) * each.block_tokens for each in (share, source))
            share.put(request, range(skip * share.block_tokens, end))
            assert got.any() and (got == share.memory).all()
    assert {offer.wait() for offer in offers} == {Outcome.DONE}
    for share in itertools.chain(*sources, *destinations):
        share.cache.close()


def hand_over(ends, sent, sent_axes, got, got_axes, blocks=(0, 1)):
    prefill, (decode, peers) = ends[0][0], ends[1][0]
    key = str(random.random())
    with prefill.register(sent, sent_axes) as source, decode.register(got, got_axes) as cache:
        prefill.offer(key, source, [0, 1])
        decode.claim(key, peers[0], cache, blocks).wait()


def numbered(*shape):
    return np.arange(1, np.prod(shape) + 1, dtype=np.float32).reshape(shape)


def test_separate_tensors_fill_one_that_has_k_and_v_in_a_block(ends):
    sent, got = numbered(3, 2, 2, 4, 2, 8), np.zeros((2, 3, 2, 2, 4, 8), np.float32)
    hand_over(ends, [(layer[0].copy(), layer[1].copy()) for layer in sent],
              KvAxes("block, token, head, element"),
              got, KvAxes("block layer kv head token element"))
    assert (got == sent.transpose(2, 0, 1, 4, 3, 5)).all()


def test_k_and_v_in_each_token_are_one_head(ends):
    sent, got = numbered(2, 4, 3, 2, 8), np.zeros((2, 3, 4, 16), np.float32)
    hand_over(ends, sent, KvAxes("block token head kv element"),
              got, KvAxes("block head token element"))
    assert (got == sent.reshape(2, 4, 3, 16).transpose(0, 2, 1, 3)).all()


TRANSPOSED = KvAxes("block head element token")
TILES = KvAxes("block token head element", packing="tiles")


@pytest.mark.parametrize("axes", [TRANSPOSED, TILES])
def test_a_packed_format_moves_between_equals(ends, axes):
    sent, got = numbered(2, 4, 4, 4), np.zeros((2, 4, 4, 4), np.float32)
    hand_over(ends, sent, axes, got, axes)
    assert (got == sent).all()


@pytest.mark.parametrize("sent_axes, shape, got_axes, words", [
    (TRANSPOSED, (2, 4, 4, 4), KvAxes("block head token element"), "packing"),
    (TRANSPOSED, (2, 4, 4, 8), TRANSPOSED, "packing"),
    (TILES, (2, 8, 4, 4), TILES, "block_tokens"),
    (TILES, (2, 4, 4, 4), KvAxes("block head token element", packing="tiles"), "heads_first"),
    (TILES, (2, 4, 2, 4), dataclasses.replace(TILES, tp_size=2), "tp_size")])
def test_a_packed_format_is_not_converted(ends, sent_axes, shape, got_axes, words):
    got = np.zeros(shape, np.float32)
    with pytest.raises(npulink.InvalidArgumentError, match=words):
        hand_over(ends, numbered(2, 4, 4, 4), sent_axes, got, got_axes)
    assert not got.any()


@pytest.mark.parametrize("first_layers, words", [((0, 3), "first_layer"), ((0, 2), "layers")])
def test_stages_must_have_all_layers(ends, first_layers, words):
    (decode, peers), names = ends[1][0], "layer block token head element"
    for stage, first_layer in enumerate(first_layers):
        axes = KvAxes(names, pp_size=2, pp_rank=stage, first_layer=first_layer)
        ends[0][stage].offer(words, ends[0][stage].register(numbered(2, 1, 2, 2, 2), axes), [0])
    got = np.zeros((5, 1, 2, 2, 2), np.float32)
    with pytest.raises(npulink.InvalidArgumentError, match=words):
        cache = decode.register(got, KvAxes(names))
        decode.claim(words, [peers[:1], peers[1:2]], cache, [0]).wait()
    assert not got.any()


@pytest.mark.parametrize("tensors, names, options, words", [
    (numbered(2, 4), "block tokens", {}, "not 'tokens'"),
    (numbered(2, 4), "token element", {}, "block once"),
    (numbered(2, 4), "block token element", {}, r"shape \(2, 4\)"),
    (numbered(2, 4, 6)[..., :3], "block token element", {}, "axis token"),
    (numbered(2, 4, 6), "block head element", {"kv_heads": 8}, "4 heads"),
    ([numbered(2, 4, 6), numbered(2, 6, 4)], "block head element", {}, "differ")])
def test_axes_that_do_not_fit_are_refused(ends, tensors, names, options, words):
    with pytest.raises(npulink.InvalidArgumentError, match=words):
        ends[0][0].register(tensors, KvAxes(names, **options))
