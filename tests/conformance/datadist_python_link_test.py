"""Instances, links and groups of llm_datadist. Numbers are those of the conformance cases."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import llm_datadist as llm
import pytest
from datadist_python_party import (
    DIRECT, PORT, SERVED, Party, call_datadist, call_manager, copied, description, group, here,
    invalid, options, raises, rank_table)
from llm_datadist import LLMStatusCode as Code
from llm_datadist import RegisterMemStatus
from npulink_testing import BUILD, eventually, python, run

pytest_plugins = ["datadist_python_party"]

SUCCESS = (Code.LLM_SUCCESS, [Code.LLM_SUCCESS])
EXAMPLE = BUILD / "tests/pull_kv_cache_old_abi"


def only_id(cluster_id):
    info = llm.LLMClusterInfo()
    info.remote_cluster_id = cluster_id
    return info


def check_pull(puller, owner):
    source, cache = owner.blocks(model=9), puller.blocks()
    expected = copied(owner.read(source), puller.read(cache), [(1, 2)])
    puller.manager.pull_blocks(llm.BlocksCacheKey(owner.id, 9), cache, [1], [2])
    assert puller.read(cache) == expected


def replace_the_instance():
    first, second = here["datadist"], llm.LLMDataDist(llm.LLMRole.DECODER, 5)
    manager = first.cache_manager
    first.init({})
    with raises(Code.LLM_FAILED):
        second.init(options())
    second.finalize()
    with invalid("legacy"):
        first.kv_cache_manager
    first.finalize()
    first.finalize()
    with raises(Code.LLM_FAILED, "finalized"):
        manager.unregister_cache(1)
    second.init(options())
    here["datadist"] = second


def test_06_one_instance_at_a_time(pair):
    pair[0].init()
    pair[0].blocks()
    pair[0].call(replace_the_instance)
    assert pair[0].blocks().cache_id == 1


def test_07_13_local_comm_res_is_enough_and_no_local_address_is_needed(pair):
    prompt, decoder = pair
    prompt.init(listen=True, **DIRECT)
    decoder.init(enable_cache_manager=None, local_comm_res="")
    info = prompt.info()
    info.local_ip_info_list.clear()
    assert decoder.datadist.link_clusters([info]) == SUCCESS
    check_pull(decoder, prompt)


def test_10_to_16_link_and_unlink(pair):
    prompt, decoder = pair
    prompt.init(listen=True, **DIRECT)
    decoder.init(**DIRECT)
    link, unlink = decoder.datadist.link_clusters, decoder.datadist.unlink_clusters
    assert unlink([only_id(1)], force=True) == SUCCESS
    assert link([prompt.info(port=1)]) == (Code.LLM_LINK_FAILED, [Code.LLM_LINK_FAILED])
    assert link([prompt.info()]) == SUCCESS
    assert link([prompt.info()]) == (Code.LLM_ALREADY_LINK, [Code.LLM_ALREADY_LINK])
    assert unlink([]) == (Code.LLM_PARAM_INVALID, [])
    with invalid():
        unlink([prompt.info()], timeout=0)
    with pytest.raises(TypeError):
        unlink([llm.LLMClusterInfo()])
    assert unlink([only_id(1)]) == (Code.LLM_PARAM_INVALID, [Code.LLM_PARAM_INVALID])
    with raises(Code.LLM_EXIST_LINK):
        decoder.datadist.switch_role(llm.LLMRole.PROMPT)
    check_pull(prompt, decoder)
    assert unlink([only_id(1)], force=True) == SUCCESS
    with raises(Code.LLM_NOT_YET_LINK):
        check_pull(decoder, prompt)


def test_roles_switch_and_the_modes_may_differ(pair):
    prompt, decoder = pair
    prompt.init(listen=True, **DIRECT)
    decoder.init(**SERVED)
    decoder.link_to(prompt)
    assert decoder.datadist.unlink_clusters([prompt.info()]) == SUCCESS
    prompt.datadist.switch_role(llm.LLMRole.DECODER)
    decoder.datadist.switch_role(llm.LLMRole.PROMPT,
                                 options(listen_ip_info=f"{decoder.daemon.ip}:{PORT + 2}"))
    assert decoder.datadist.link_clusters([prompt.info()])[0] == Code.LLM_LINK_FAILED
    prompt.link_to(decoder)
    check_pull(prompt, decoder)


def test_the_hixl_backend_has_keys_and_no_groups(pair):
    for party in pair:
        party.init(listen=True, transfer_backend="hixl")
    pair[1].link_to(pair[0])
    check_pull(*pair)
    check_pull(*reversed(pair))
    with raises(Code.LLM_FEATURE_NOT_ENABLED):
        group(*pair)


def test_17_20_21_a_group_from_link_to_unlink(pair):
    prompt, decoder = pair
    for party in pair:
        party.init()
    assert prompt.datadist.link("link", {1: 0, 2: 1}, rank_table(*pair)) == 1
    assert prompt.datadist.query_register_mem_status(1) == RegisterMemStatus.PREPARING
    with raises(Code.LLM_NOT_YET_LINK):
        check_pull(prompt, decoder)
    assert decoder.datadist.link("link", {1: 0, 2: 1}, rank_table(*pair)) == 1
    assert all(party.reaches(1, RegisterMemStatus.OK) for party in pair)
    prompt.manager.register_cache(description(), prompt.memory(description()), (), True)
    check_pull(prompt, decoder)
    check_pull(decoder, prompt)
    with raises(Code.LLM_EXIST_LINK):
        prompt.datadist.switch_role(llm.LLMRole.DECODER)

    prompt.datadist.unlink(1)
    for comm_id in 1, 7:
        for call in prompt.datadist.unlink, prompt.datadist.query_register_mem_status:
            with raises(Code.LLM_NOT_YET_LINK):
                call(comm_id)
    with raises(Code.LLM_NOT_YET_LINK):
        check_pull(prompt, decoder)
    assert decoder.reaches(1, RegisterMemStatus.FAILED)
    assert group(*pair) == [2, 2]
    check_pull(decoder, prompt)


def test_18_groups_that_are_refused(pair):
    pair[0].init()
    for name, ranks in [("a", {1: 0}), ("a", {i + 1: i for i in range(5)}), ("a", {1: 1, 2: 0}),
                        ("a", {2: 0, 3: 1}), ("", {1: 0, 2: 1}), ("a" * 128, {1: 0, 2: 1})]:
        with invalid():
            pair[0].datadist.link(name, ranks, rank_table(*pair))
    with raises(Code.LLM_LINK_FAILED):
        pair[0].datadist.link("a", {1: 0, 2: 1}, "{}")
    for _ in range(512):
        pair[0].datadist.link("a", {1: 0, 2: 1}, rank_table(*pair))
    with invalid("512"):
        pair[0].datadist.link("a", {1: 0, 2: 1}, rank_table(*pair))


def test_19_a_member_that_never_comes(pair):
    for party in pair:
        party.init(link_total_time=1)
    comm_id = pair[0].datadist.link("link", {1: 0, 2: 1}, rank_table(*pair))
    assert pair[0].reaches(comm_id, RegisterMemStatus.FAILED)
    with raises(Code.LLM_NOT_YET_LINK):
        check_pull(*pair)


def test_every_pair_of_three_members_transfers(pair, cluster):
    with Party(cluster[1], 3) as third:
        parties = [*pair, third]
        for party in parties:
            party.init()
        group(*parties)
        for puller in parties:
            for owner in set(parties) - {puller}:
                check_pull(puller, owner)


def test_a_killed_member_is_replaced_by_linking_again(pair):
    decoder = pair[1]
    decoder.init()
    for comm_id in 1, 2:
        with Party(pair[0].daemon, 1) as prompt:
            prompt.init()
            assert group(prompt, decoder) == [1, comm_id]
            check_pull(decoder, prompt)
            prompt.kill()
        assert decoder.reaches(comm_id, RegisterMemStatus.FAILED)
        with raises(Code.LLM_FAILED):
            decoder.manager.pull_blocks(llm.BlocksCacheKey(1, 9), decoder.blocks(), [0], [0])


def link_in_the_background(*arguments):
    with ThreadPoolExecutor() as pool:
        comm_id = pool.submit(call_datadist, "link", *arguments).result()
    assert eventually(lambda: here["datadist"].query_register_mem_status(comm_id=comm_id)
                      == RegisterMemStatus.OK)


def test_the_flow_of_vllm_ascend(pair):
    prefill, decode = pair
    caches = {}
    for party in pair:
        party.init(enable_switch_role=True, **DIRECT)
        # MLA: the latent part and the rope part.
        caches[party] = [party.blocks(model, tensors=5, rows=16, row_bytes=size)
                         for model, size in enumerate([128 << 10, 16 << 10])]
    table = json.loads(rank_table(*pair))
    for server in table["server_list"]:
        # The id is a container's address, and the description knows only the other.
        host = server.pop("host_ip")
        server["server_id"] = f"127.8.0.{server['server_id']}"
        for device in server["device"]:
            device["device_ip"] = host
            device["super_device_id"] = device["device_id"]
    table |= {"version": "1.2", "super_pod_list": [{"super_pod_id": "0", "server_list": [
        {"server_id": server["server_id"]} for server in table["server_list"]]}]}
    for party in pair:
        party.start(link_in_the_background, "pd_comm_127.9.0.1_127.9.0.2", {1: 0, 2: 1},
                    json.dumps(table))
    for party in pair:
        party.result()

    for model, (source, cache) in enumerate(zip(caches[prefill], caches[decode])):
        expected = copied(prefill.read(source), decode.read(cache), [(3, 7), (4, 0), (11, 1)])
        key = llm.BlocksCacheKey(cluster_id=1, model_id=model)
        decode.manager.pull_blocks(key, cache, [3, 4, 11], [7, 0, 1])
        assert decode.read(cache) == expected


def computed(tensor, block):
    """What the C++ example keeps in its cache."""
    first = (tensor * 16 + block) * 4096
    return b"".join(value.to_bytes(4, sys.byteorder) for value in range(first, first + 4096))


def test_blocks_move_to_and_from_a_cpp_program(pair):
    daemon, party = pair[0].daemon, pair[1]
    party.init()
    cache = party.blocks(tensors=8, rows=16, row_bytes=16384)
    info = only_id(0)
    info.append_remote_ip_info(daemon.ip, PORT)
    with subprocess.Popen([EXAMPLE, "prefill", daemon.ip, str(PORT)], stdout=subprocess.PIPE,
                          env={**os.environ, "NPULINK_SOCKET": daemon.socket}) as prefill:
        try:
            assert prefill.stdout and prefill.stdout.readline() == b"ready\n"
            assert party.datadist.link_clusters([info]) == SUCCESS
            key = llm.CacheKeyByIdAndIndex(0, 1)
            party.manager.pull_blocks(key, cache, range(16), range(16))
            party.manager.push_blocks(key, cache, [5], [6])
            party.manager.pull_blocks(key, cache, [6], [0])
            assert party.datadist.unlink_clusters([info]) == SUCCESS
        finally:
            prefill.terminate()
    assert [(blocks[0], blocks[9]) for blocks in party.read(cache)] == [
        (computed(tensor, 5), computed(tensor, 9)) for tensor in range(8)]

    # The example's decoder checks the bytes that it pulls from cache 1 of cluster 0.
    party.finalize()
    party.call(serve_as_cluster_0, f"{party.daemon.ip}:{PORT}", cache)
    decode = run(EXAMPLE, "decode", party.daemon.ip, str(PORT), daemon=daemon)
    assert decode.returncode == 0, decode.stderr


def serve_as_cluster_0(address, cache):
    here["datadist"] = llm.LLMDataDist(llm.LLMRole.PROMPT, 0)
    here["datadist"].init(options(listen_ip_info=address))
    call_manager("register_blocks_cache", cache.cache_desc, cache.tensor_addrs)


def test_a_forked_child_is_refused_and_both_end_cleanly(cluster):
    finished = python("-c", """
import os, sys, threading
from datadist_python_party import *

class Stuck(llm.LayerSynchronizer):
    def synchronize_layer(self, layer_index, timeout_in_millis):
        threading.Event().wait()

def churn():
    with contextlib.suppress(llm.LLMException):
        while True:
            manager.deallocate_cache(manager.allocate_cache(description(tensors=1)))

datadist = llm.LLMDataDist(llm.LLMRole.MIX, 0)
datadist.init(options(**SERVED))
manager = datadist.cache_manager
cache = manager.allocate_cache(description())
manager.transfer_cache_async(cache, Stuck(), [llm.TransferConfig(1, cache.tensor_addrs)])
threading.Thread(target=churn, daemon=True).start()
for _ in range(3):
    if os.fork() == 0:
        with raises(Code.LLM_FAILED, "spawn"):
            manager.allocate_cache(description())
        sys.exit(0)
    assert os.wait()[1] == 0
manager.copy_cache(cache, cache, 1, 0)""", daemon=cluster[0], PYTHONPATH=os.pathsep.join(sys.path))
    assert finished.returncode == 0, finished.stderr


def test_no_daemon_is_a_clear_error(tmp_path):
    finished = python("-c", "import llm_datadist as d\n"
                      "d.LLMDataDist(d.LLMRole.MIX, 0).init({'llm.LocalCommRes': ''})",
                      NPULINK_SOCKET=str(tmp_path / "none.sock"))
    assert "LLM_FAILED" in finished.stderr and "none.sock" in finished.stderr
