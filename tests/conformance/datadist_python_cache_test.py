"""Transfers, keys, pools and copies of llm_datadist. Numbers are those of the conformance cases."""

import threading

import llm_datadist as llm
import pytest
from datadist_python_party import (
    ROW_BYTES, call_manager, copied, description, group, here, invalid, raises)
from llm_datadist import BlocksCacheKey, CacheKey
from llm_datadist import CacheKeyByIdAndIndex as ById
from llm_datadist import LLMStatusCode as Code

pytest_plugins = ["datadist_python_party"]

HOST = llm.Placement.HOST
NO_ID = 2**64 - 1
# All of a pool.
WHOLE_POOL = description(rows=32)


def missing():
    return raises(Code.LLM_KV_CACHE_NOT_EXIST)


def test_22_23_a_model_id_names_the_cache_that_took_it_last(direct):
    prompt, decoder = direct
    prompt.blocks(model=0)
    cache = decoder.blocks()
    for _ in range(2):
        source = prompt.blocks(model=1)
        expected = copied(prompt.read(source), decoder.read(cache), [(0, 2), (1, 3)])
        decoder.manager.pull_blocks(BlocksCacheKey(1, 1), cache, [0, 1], [2, 3])
        assert decoder.read(cache) == expected
    prompt.manager.unregister_cache(source.cache_id - 1)
    decoder.manager.pull_blocks(BlocksCacheKey(1, 1), cache, [0], [2])
    prompt.manager.unregister_cache(source.cache_id)
    prompt.manager.unregister_cache(99)
    for model in 1, 2:
        with missing():
            decoder.manager.pull_blocks(BlocksCacheKey(1, model), cache, [0], [0])
    with raises(Code.LLM_NOT_YET_LINK):
        decoder.manager.pull_blocks(BlocksCacheKey(7, 0), cache, [0], [0])


def test_24_33_refused_transfers_move_nothing(direct):
    prompt, decoder = direct
    source, blocks, rows = prompt.blocks(model=0), decoder.blocks(), decoder.rows()
    before = prompt.read(source), decoder.read(blocks), decoder.read(rows)
    key, manager = BlocksCacheKey(1), decoder.manager
    for move in manager.pull_blocks, manager.push_blocks:
        for arguments in [(blocks, [0], []), (blocks, [], [0]), (rows, [0], [0]),
                          (blocks, [0, 8], [0, 1]), (blocks, [0, 1], [0, 8])]:
            with invalid():
                move(key, *arguments)
        for layers in range(0, 4, 2), range(-1, 1), range(1, 1), range(1, 3), range(1):
            with invalid():
                move(key, blocks, [0], [0], src_layer_range=layers)
        with pytest.raises(ValueError):
            move(key, blocks, [-1], [0])
        with pytest.raises(TypeError):
            move(key, blocks, [0.0], [0])
    for call in (lambda: manager.pull_blocks(BlocksCacheKey(2), blocks, [0], [0]),
                 lambda: manager.pull_cache(ById(1, 1), blocks),
                 lambda: manager.pull_cache(ById(1, 1, 8), rows),
                 lambda: manager.pull_cache(ById(1, 1), rows, size=ROW_BYTES + 1),
                 lambda: manager.pull_cache(CacheKey(1, 1, prefix_id=1), rows),
                 lambda: manager.push_cache(ById(1, 1), rows, size=ROW_BYTES)):
        with invalid():
            call()
    assert (prompt.read(source), decoder.read(blocks), decoder.read(rows)) == before


def test_25_26_direct_mode_takes_keys_and_host_caches_too(direct):
    prompt, decoder = direct
    source = prompt.rows([CacheKey(1, NO_ID), CacheKey(1, 5)], True, placement=HOST)
    cache = decoder.rows(placement=HOST)
    for row in 3, 4:
        expected = copied(prompt.read(source), decoder.read(cache), [(1, row)])
        decoder.manager.pull_cache(CacheKey(1, 5), cache, row)
        assert decoder.read(cache) == expected


@pytest.mark.parametrize("mode, placement, accessible", [
    ("direct", llm.Placement.DEVICE, False), ("direct", HOST, None), ("served", HOST, False)])
def test_peers_cannot_reach_a_cache_that_is_not_remote_accessible(
        request, pair, mode, placement, accessible):
    prompt, decoder = request.getfixturevalue(mode)
    closed, cache = prompt.blocks(0, accessible, placement=placement), decoder.blocks()
    before = prompt.read(closed), decoder.read(cache)
    for key in BlocksCacheKey(1), ById(1, closed.cache_id):
        with invalid("remote_accessible"):
            decoder.manager.pull_blocks(key, cache, [0], [0])
        with invalid("remote_accessible"):
            decoder.manager.push_blocks(key, cache, [0], [0])
    assert (prompt.read(closed), decoder.read(cache)) == before

    prompt.manager.pull_blocks(ById(2, cache.cache_id), closed, [1], [2])
    assert prompt.read(closed) == copied(before[1], before[0], [(1, 2)])


def test_the_last_source_of_a_repeated_block_wins_whole(direct):
    prompt, decoder = direct
    source, cache = prompt.blocks(0, row_bytes=1 << 17), decoder.blocks(row_bytes=1 << 17)
    expected = copied(prompt.read(source), decoder.read(cache), [(1, 4), (7, 3)])
    decoder.manager.pull_blocks(BlocksCacheKey(1), cache, [0, 1, 2, 5, 7], [3, 4, 3, 3, 3])
    assert decoder.read(cache) == expected


def test_27_served_mode_pushes_too(served):
    prompt, decoder = served
    source, cache = prompt.rows(), decoder.rows()
    expected = copied(prompt.read(source), decoder.read(cache), [(1, 2)])
    prompt.manager.push_cache(ById(2, cache.cache_id, 2), source, 1)
    assert decoder.read(cache) == expected

    source, cache = prompt.blocks(), decoder.blocks(model=0)
    expected = copied(prompt.read(source), decoder.read(cache), [(0, 5), (7, 1)], [(3, 0)])
    prompt.manager.push_blocks(BlocksCacheKey(2), source, [0, 7], [5, 1], range(3, 4), range(1), 1)
    assert decoder.read(cache) == expected


@pytest.mark.parametrize("first_key", [CacheKey(1, 5), ById(1, 1, 1)], ids=["by key", "by id"])
def test_28_29_a_cache_lives_until_its_keys_are_gone(served, first_key):
    prompt, decoder = served
    prefix = CacheKey(1, NO_ID, prefix_id=5)
    source = prompt.filled(prompt.manager.allocate_cache(WHOLE_POOL, [prefix, CacheKey(1, 5)]))
    cache = decoder.rows()
    expected = copied(prompt.read(source), decoder.read(cache), [(1, 0), (0, 1), (0, 2)])
    prompt.manager.deallocate_cache(source)
    # The owner takes no part.
    prompt.freeze()
    try:
        decoder.manager.pull_cache(first_key, cache)
        with missing():
            decoder.manager.pull_cache(CacheKey(1, 5), cache)
        for row in 1, 2:
            decoder.manager.pull_cache(prefix, cache, row)
    finally:
        prompt.thaw()
    assert decoder.read(cache) == expected
    with raises(Code.LLM_OUT_OF_MEMORY):
        prompt.manager.allocate_cache(WHOLE_POOL)
    prompt.manager.remove_cache_key(prefix)
    prompt.manager.allocate_cache(WHOLE_POOL, [CacheKey(1, 5)])
    with missing():
        decoder.manager.pull_cache(ById(1, source.cache_id), cache)


def test_a_key_is_consumed_by_the_last_layer_and_frees_its_cache(served):
    prompt, decoder = served
    cache, key = decoder.rows(), CacheKey(1, 5)
    for _ in range(3):
        source = prompt.filled(prompt.manager.allocate_cache(WHOLE_POOL, [key]))
        expected = copied(prompt.read(source), decoder.read(cache), [(0, 0)])
        prompt.manager.deallocate_cache(source)
        for layers in range(1, 2), range(1, 2), range(1):
            decoder.manager.pull_cache(key, cache, src_layer_range=layers, dst_layer_range=layers)
        assert decoder.read(cache) == expected
        with missing():
            decoder.manager.pull_cache(key, cache)


@pytest.mark.parametrize("key", [CacheKey(1, 5), ById(1, 1, 1)], ids=["by key", "by id"])
def test_30_a_row_is_cut_into_blocks(served, key):
    prompt, decoder = served
    source = prompt.read(prompt.rows([CacheKey(1, 4), CacheKey(1, 5)], row_bytes=160))
    cache = decoder.blocks()
    before = decoder.read(cache)
    pieces = [[rows[1][:64], rows[1][64:128], rows[1][128:] + old[2][32:]]
              for rows, old in zip(source, before)]
    with invalid():
        decoder.manager.pull_blocks(key, cache, [], [0, 1, 2, 3])
    decoder.manager.pull_blocks(key, cache, [], [0])
    assert decoder.read(cache) == copied(pieces, before, [(0, 0)])
    decoder.manager.pull_blocks(key, cache, dst_blocks=[6, 4, 2])
    assert decoder.read(cache) == copied(pieces, before, [(0, 0), (0, 6), (1, 4), (2, 2)])


def deallocated_addresses():
    cache = call_manager("allocate_blocks_cache", WHOLE_POOL, BlocksCacheKey(2))
    call_manager("deallocate_blocks_cache", cache)
    return cache.tensor_addrs


def test_31_pools_and_the_keys_of_allocated_caches(pair):
    bare, pooled = pair
    bare.init()
    pooled.init(mem_pool_cfg='{"memory_size": 8192, "page_shift": 10}')
    with invalid("mem_pool_cfg"):
        bare.manager.allocate_cache(description())
    with raises(Code.LLM_FEATURE_NOT_ENABLED):
        bare.manager.remove_cache_key(CacheKey(1, 1))
    with raises(Code.LLM_OUT_OF_MEMORY):
        pooled.manager.allocate_cache(description(rows=33))
    assert pooled.call(deallocated_addresses) == pooled.call(deallocated_addresses) == []

    pooled.rows([CacheKey(2, 1)])
    pooled.manager.remove_cache_key(CacheKey(2, 1))
    for requests in [1], [2, 2], range(2, 11):
        with invalid():
            pooled.manager.allocate_cache(description(), [CacheKey(2, id) for id in requests])
    with invalid("host_mem_pool_cfg"):
        pooled.manager.allocate_cache(description(placement=HOST))
    assert pooled.manager.allocate_cache(WHOLE_POOL).cache_id == 4


def test_32_one_range_alone(direct):
    prompt, decoder = direct
    wide, narrow = prompt.rows(), decoder.rows(tensors=2)
    expected = copied(prompt.read(wide), decoder.read(narrow), [(0, 0)], [(2, 0), (3, 1)])
    decoder.manager.pull_cache(ById(1, 1), narrow, src_layer_range=range(1, 2))
    assert decoder.read(narrow) == expected
    expected = copied(expected, prompt.read(wide), [(4, 5)], [(0, 2), (1, 3)])
    prompt.manager.pull_cache(ById(2, 1, 4), wide, 5, dst_layer_range=range(1, 2))
    assert prompt.read(wide) == expected
    with invalid():
        decoder.manager.pull_cache(ById(1, 1), narrow, dst_layer_range=range(1))


class Synchronizer(llm.LayerSynchronizer):
    def __init__(self, answers):
        self.answers = answers
        self.asked = []
        self.gate = threading.Event()

    def synchronize_layer(self, layer_index, timeout_in_millis):
        self.gate.wait()
        self.asked.append(layer_index)
        return self.answers[layer_index]


def send_layers(cache, configs, *blocks, answers=(True,) * 3):
    """The task's result, its results by config, and the layers that it asked about."""
    synchronizer = Synchronizer(answers)
    task = call_manager("transfer_cache_async", cache, synchronizer, configs, *blocks)
    assert task.synchronize(10) == Code.LLM_TIMEOUT
    assert task.get_results(0) == [Code.LLM_TIMEOUT] * len(configs)
    synchronizer.gate.set()
    return task.synchronize(), task.get_results(), synchronizer.asked


def test_34_35_layers_go_to_keys(direct):
    prompt, decoder = direct
    source, cache = prompt.blocks(tensors=6), decoder.blocks(model=0)
    configs = [llm.TransferWithCacheKeyConfig(BlocksCacheKey(2), range(2, 3), range(1)),
               llm.TransferWithCacheKeyConfig(ById(2, 1), range(1), range(1, 2))]
    rows = [(0, 3), (1, 2)]
    half = copied(prompt.read(source), decoder.read(cache), rows, [(0, 2), (1, 3)])
    assert prompt.call(send_layers, source, configs, [0, 1], [3, 2], answers=(True, True, False)
                       ) == (Code.LLM_PARAM_INVALID, [Code.LLM_PARAM_INVALID] * 2, [0, 2])
    assert decoder.read(cache) == half
    assert prompt.call(send_layers, source, configs, [0, 1], [3, 2]) == (
        Code.LLM_SUCCESS, [Code.LLM_SUCCESS] * 2, [0, 2])
    assert decoder.read(cache) == copied(prompt.read(source), half, rows, [(4, 0), (5, 1)])

    unlinked = llm.TransferWithCacheKeyConfig(BlocksCacheKey(7), range(1), range(1))
    assert prompt.call(send_layers, source, [configs[0], unlinked], [0], [0]) == (
        Code.LLM_NOT_YET_LINK, [None, Code.LLM_NOT_YET_LINK], [0])
    # The synchronizer raises.
    assert prompt.call(send_layers, source, configs, [0], [0], answers=())[0] == Code.LLM_FAILED


def test_34_layers_go_to_addresses(served):
    prompt, decoder = served
    source, cache = prompt.rows(), decoder.blocks(tensors=2)
    data, layer = prompt.read(source), [(2, 0), (3, 1)]

    def send(offset, row, *blocks):
        config = llm.TransferConfig(2, [address + offset for address in cache.tensor_addrs],
                                    range(1, 2), row)
        return prompt.call(send_layers, source, [config], *blocks)[0]

    expected = copied(data, decoder.read(cache), [(6, 1), (0, 7), (4, 2)], layer)
    assert send(ROW_BYTES, 6) == send(0, 0, [0, 4], [7, 2]) == Code.LLM_SUCCESS
    assert send(0, 0, [0], [8]) == send(0, 0, [0], [2**60]) == Code.LLM_PARAM_INVALID
    assert decoder.read(cache) == expected

    assert send(0, 3, None, [4, 0], 48) == Code.LLM_SUCCESS
    for rows, old, new in zip(data[2:], expected, decoder.read(cache)):
        tensor = bytearray(b"".join(old))
        tensor[192:240], tensor[:16] = rows[3][:48], rows[3][48:]
        assert b"".join(new) == tensor

    for arguments in [(0, 8), (0, 1, [0], [0]), (0, 0, [0], []), (0, 0, None, [0]),
                      (0, 0, None, None, 64), (0, 0, [0], [0], 32)]:
        with invalid():
            send(*arguments)
    for wrong in prompt.rows(placement=HOST), prompt.rows(tensors=3), prompt.rows(tensors=2):
        with invalid():
            prompt.call(send_layers, wrong, [llm.TransferConfig(2, cache.tensor_addrs * 2)])


def test_36_swaps_and_copies(pair):
    party = pair[1]
    party.init()
    device, desc = party.blocks(), description(placement=HOST)
    host = party.filled(llm.Cache.create_cpu_cache(desc, party.memory(desc)))
    for source, cache, moves in (host, device, {0: 5, 1: 4}), (device, host, {7: 0}):
        expected = copied(party.read(source), party.read(cache), moves.items())
        party.manager.swap_blocks(source, cache, moves)
        assert party.read(cache) == expected
    other = party.blocks()
    assert other.cache_id == 2
    for source, moves in (other, {0: 0}), (host, {8: 0}):
        with invalid():
            party.manager.swap_blocks(source, device, moves)

    before = party.read(device)
    party.manager.copy_blocks(device, {0: [1, 2], 3: [4]})
    assert party.read(device) == copied(before, before, [(0, 1), (0, 2), (3, 4)])

    source, cache = party.rows(), party.rows()
    parts = [[old[2][:8] + rows[1][8:24] + old[2][24:]]
             for rows, old in zip(party.read(source), party.read(cache))]
    expected = copied(parts, party.read(cache), [(0, 2)])
    party.manager.copy_cache(cache, source, 2, 1, offset=8, size=16)
    assert party.read(cache) == expected


def pull_beside_another_thread(cache):
    """How often this thread ran while the pull was blocked."""
    def pull():
        with raises(Code.LLM_TIMEOUT):
            call_manager("pull_blocks", BlocksCacheKey(1), cache, [0], [0])
        here["timed out"] = True

    thread = threading.Thread(target=pull)
    thread.start()
    turns = 0
    while thread.is_alive():
        thread.join(0.01)
        turns += 1
    assert here["timed out"]
    return turns


def test_a_blocked_pull_lets_other_threads_run_and_times_out(pair):
    prompt, decoder = pair
    prompt.init()
    decoder.init(sync_kv_timeout=1000)
    group(*pair)
    # A frozen process does not serve its own memory.
    prompt.blocks(model=0, placement=HOST)
    cache = decoder.blocks()
    prompt.freeze()
    try:
        assert decoder.call(pull_beside_another_thread, cache) > 3
    finally:
        prompt.thaw()
