"""llm_datadist when a peer or a daemon restarts, or two instances share a cluster id."""

import contextlib
import threading

import llm_datadist as llm
import pytest
from datadist_python_party import (
    DIRECT, POOL, Party, call_manager, copied, description, group, here, raises)
from llm_datadist import BlocksCacheKey, CacheKey
from llm_datadist import LLMStatusCode as Code
from npulink_testing import PATIENCE, eventually

pytest_plugins = ["datadist_python_party"]


class PausedModel(llm.LayerSynchronizer):
    """Layer 1 is computed once `go` is set."""

    def __init__(self):
        self.paused, self.go = threading.Event(), threading.Event()

    def synchronize_layer(self, layer_index, timeout_in_millis):
        if layer_index == 1:
            self.paused.set()
            self.go.wait()
        return True


def send_first_layer(cache):
    config = llm.TransferWithCacheKeyConfig(BlocksCacheKey(2), range(2), range(2))
    here["model"] = PausedModel()
    here["task"] = call_manager("transfer_cache_async", cache, here["model"], [config], [0], [3])
    assert here["model"].paused.wait(PATIENCE)


def send_the_rest():
    here["model"].go.set()
    return here["task"].synchronize()


@contextlib.contextmanager
def started(daemon, cluster_id, **properties):
    with Party(daemon, cluster_id) as party:
        party.init(**properties)
        yield party


@pytest.mark.parametrize("node", [0, 1])
@pytest.mark.parametrize("by_rank_table", [False, True])
def test_layers_do_not_reach_a_peer_that_restarted_between_them(cluster, node, by_rank_table):
    def join(decoder, name):
        cache = decoder.blocks(model=0)
        if by_rank_table:
            group(prompt, decoder, name=name)
        else:
            decoder.link_to(prompt)
        return cache

    with started(cluster[0], 1, listen=True, **DIRECT) as prompt:
        source = prompt.blocks()
        with started(cluster[node], 2, **DIRECT) as decoder:
            join(decoder, "first")
            prompt.call(send_first_layer, source)
            decoder.kill()
        with started(cluster[node], 2, **DIRECT) as decoder:
            cache = join(decoder, "second")
            before = decoder.read(cache)
            assert prompt.call(send_the_rest) != Code.LLM_SUCCESS
            assert decoder.read(cache) == before

            prompt.call(send_first_layer, source)
            assert prompt.call(send_the_rest) == Code.LLM_SUCCESS
            assert decoder.read(cache) == copied(prompt.read(source), before, [(0, 3)])


@pytest.mark.parametrize("backend", [None, "hixl"])
def test_a_second_live_holder_of_a_cluster_id_is_refused(cluster, backend):
    mode = {"listen": True, "transfer_backend": backend, **DIRECT}
    with (started(cluster[0], 1, **mode) as first, started(cluster[1], 1, **mode) as second,
          started(cluster[1], 2, **mode) as decoder):
        source, cache = first.blocks(model=0), decoder.blocks()
        # Its bytes would be the same as the first's, were it the first cache of its process.
        second.blocks()
        second.blocks(model=0)
        decoder.link_to(first)
        assert decoder.datadist.link_clusters([second.info()], 20000)[0] != Code.LLM_SUCCESS
        expected = copied(first.read(source), decoder.read(cache), [(0, 0)])
        decoder.manager.pull_blocks(BlocksCacheKey(1), cache, [0], [0])
        assert decoder.read(cache) == expected


def test_consumed_keys_stay_consumed_and_their_memory_free_after_a_restart(cluster):
    whole_pool = description(rows=32)

    def serve(request):
        prompt.manager.deallocate_cache(
            prompt.manager.allocate_cache(whole_pool, [CacheKey(1, request)]))

    with (started(cluster[0], 1, listen=True, mem_pool_cfg=POOL) as prompt,
          started(cluster[1], 2, mem_pool_cfg=POOL) as decoder):
        decoder.link_to(prompt)
        cache = decoder.rows()
        serve(5)
        decoder.manager.pull_cache(CacheKey(1, 5), cache)
        cluster[0].restart()
        assert eventually(lambda: all(
            [link["state"] for link in cluster[node].report("links")].count("READY") == 1
            for node in (0, 1)))

        with raises(Code.LLM_KV_CACHE_NOT_EXIST):
            decoder.manager.pull_cache(CacheKey(1, 5), cache)
        serve(6)
        decoder.manager.pull_cache(CacheKey(1, 6), cache)
