"""The package llm_datadist without a daemon. Numbers are those of the conformance cases."""

import json

import llm_datadist as llm
import pytest
from datadist_python_party import description, invalid, options, raises
from llm_datadist import LLMStatusCode as Code
from llm_datadist.utils import log, utils
from llm_datadist.v2 import _rank_table
from npulink_testing import python


def test_importing_starts_nothing_and_needs_nothing():
    finished = python("-c", """
import os, sys, llm_datadist, llm_datadist.v2.cache_manager
assert all(hasattr(llm_datadist, name) for name in llm_datadist.__all__)
assert not {"numpy", "torch"} & set(sys.modules)
assert len(os.listdir("/proc/self/task")) == 1""", NPULINK_SOCKET="/nonexistent")
    assert finished.returncode == 0, finished.stderr


def test_codes_and_their_names():
    assert str(llm.LLMRole.MIX) == "LLMRole.MIX"
    assert str(Code(0x5010B000 + 17)) == "LLMStatusCode.LLM_SEQ_LENOVERLIMIT"
    assert isinstance(llm.LLMException(), RuntimeError)
    assert llm.Status(llm.LLMException("text").status_code).is_ok()
    assert not llm.Status(Code.LLM_FAILED).is_ok()


def test_01_02_options_hold_what_was_set():
    config = llm.LlmConfig()
    assert config.generate_options() == {"llm.MemoryUtilization": "0.95"}
    assert (config.device_id, config.local_comm_res, config.link_retry_count) == (None, "", 1)
    config.device_id = [1, 2]
    config.local_comm_res = ""
    config.enable_cache_manager = config.enable_switch_role = False
    config.ge_options = {"ge.x": "y"}
    assert config.gen_options() is config.options
    assert config.options == {
        "ge.x": "y", "ge.exec.deviceId": "1;2", "ge.session_device_id": "1",
        "llm.LocalCommRes": "", "llm.EnableCacheManager": "0", "llm.MemoryUtilization": "0.95"}


@pytest.mark.parametrize("name, value", [
    ("device_id", -1), ("device_id", [0, -1]), ("sync_kv_timeout", 0), ("sync_kv_timeout", "1s"),
    ("link_retry_count", 101), ("link_total_time", 2**32), ("mem_utilization", 1.5)])
def test_03_values_out_of_range(name, value):
    with invalid(name):
        setattr(llm.LLMConfig(), name, value)


def test_04_wrong_types_and_sizes():
    wrong: list = [1, "0"]
    with pytest.raises(TypeError):
        llm.LLMDataDist(wrong[0], 0)
    with pytest.raises(ValueError):
        llm.LLMDataDist(llm.LLMRole.PROMPT, -1)
    with pytest.raises(TypeError):
        llm.LLMConfig().device_id = wrong[1]


def test_05_calls_before_init():
    datadist = llm.LLMDataDist(llm.LLMRole.PROMPT, 0)
    for call in lambda: datadist.cache_manager, lambda: datadist.link_clusters([]):
        with pytest.raises(RuntimeError) as caught:
            call()
        assert caught.type is RuntimeError
    datadist.finalize()


@pytest.mark.parametrize("properties", [
    {"transfer_backend": "hixl"},
    {"transfer_backend": "other", "listen_ip_info": "127.0.0.1:1"},
    {"transfer_backend": "hixl", "listen_ip_info": "127.0.0.1:1",
     "enable_remote_cache_accessible": False},
    {"local_comm_res": "", "enable_cache_manager": False},
    {"listen_ip_info": "127.0.0.1"},
    {"local_comm_res": "{"},
    {"transfer_backend": "hixl", "listen_ip_info": "127.0.0.1:1", "global_resource_config": "[]"},
    {"transfer_backend": "hixl", "listen_ip_info": "127.0.0.1:1",
     "global_resource_config": '{"comm_resource_config.listen_port": 0}'},
    {"mem_pool_cfg": "{}"},
    {"mem_pool_cfg": '{"memory_size": 1, "page_shift": 9}'},
    {"ge_options": {"ge.flowGraphMemMaxSize": "1G"}}])
def test_08_options_that_init_refuses(properties):
    with invalid():
        llm.LLMDataDist(llm.LLMRole.PROMPT, 0).init(options(**properties))


def test_the_legacy_mode_is_refused_with_the_way_out():
    with raises(Code.LLM_FEATURE_NOT_ENABLED, "enable_cache_manager"):
        llm.LLMDataDist(llm.LLMRole.PROMPT, 0).init(options(enable_cache_manager=None))


def test_09_addresses():
    info = llm.LLMClusterInfo()
    info.append_remote_ip_info("1.0.0.0", 5)
    assert info.remote_ip_info_list == [(1, 5)]
    with pytest.raises(ValueError):
        info.append_remote_ip_info("1.0.0.0", 70000)
    with pytest.raises(RuntimeError):
        info.append_local_ip_info("abc", 5)


def test_37_descriptions():
    desc = llm.CacheDesc(1, [2, 8], llm.DataType.DT_FLOAT16)
    assert (desc.size, desc.batch_size) == (32, 2)
    desc.update_dim(1, 4)
    assert desc.size == 16
    with invalid():
        llm.CacheDesc(1, [2, 8], llm.DataType.DT_FLOAT16, batch_dim_index=2)
    with invalid("HOST"):
        llm.Cache.create_cpu_cache(description(tensors=1), [64])


def test_keys_and_configs():
    assert llm.CacheKey(prompt_cluster_id=3, req_id=1).cluster_id == 3
    key = llm.BlocksCacheKey(cluster_id=3)
    assert key.prompt_cluster_id == 3
    for call in (lambda: llm.CacheKey(1), lambda: llm.BlocksCacheKey(1, model=2),
                 lambda: llm.TransferWithCacheKeyConfig(key, range(1), range(2)),
                 lambda: llm.TransferWithCacheKeyConfig(key, range(1), range(1), 1)):
        with invalid():
            call()
    with pytest.raises(TypeError):
        llm.TransferWithCacheKeyConfig(key)


def test_the_vendors_helpers():
    assert {"LLMDataDist", "CacheKey"} <= set(llm.v2_list) <= set(vars(llm))
    assert utils.check_isinstance("a", None, [int]) is None
    assert utils.check_positive_or_set_default("a", None) == -1
    utils.check_dict("a", {"b": [1]}, str, list, int)
    refusals: list[tuple] = [
            (ValueError, utils.check_uint8, 256), (ValueError, utils.check_list_int32, [2**31]),
            (ValueError, utils.check_positive_or_set_default, -1),
            (TypeError, utils.check_isinstance, ["b"], list, int),
            (TypeError, utils.check_dict, {"b": ["c"]}, str, list, int)]
    for error, check, *arguments in refusals:
        with pytest.raises(error, match="argument"):
            check("argument", *arguments)
    assert log.get_logger().name == "llm_datadist"


def table(first=(), second=(), **top):
    servers = [{"server_id": str(rank), "device": [
        {"device_id": "5", "device_ip": f"127.9.0.{rank + 1}", "rank_id": str(rank)}], **dict(more)}
        for rank, more in enumerate([first, second])]
    return json.dumps({"version": "1.2", "status": "completed", "server_list": servers, **top})


@pytest.mark.parametrize("text, address", [
    (table(second={"server_id": "0"}), ""),
    (table(second={"server_id": "127.0.0.3", "host_ip": "127.0.0.2"}),
     "127.0.0.2,127.0.0.3,127.9.0.2"),
    (table(second={"host_ip": "name"}), "127.9.0.2"),
    (table(second={"server_id": "127.0.0.3"}), "127.0.0.3,127.9.0.2"),
    (table(), "127.9.0.2"),
    (json.dumps({"version": "1.2", **{f"{role}_device_list": [{"server_id": ip, "device_id": "0"}]
                                      for role, ip in [("prefill", "::1"), ("decode", "::2")]}}),
     "::2"),
    ("\ufeff" + table(version=1.0).replace('"1"', "1").replace(", ", ",\r\n"), "127.9.0.2")])
def test_where_a_rank_table_puts_a_member(text, address):
    [ours] = _rank_table.channels("näme", 7, {7: 0, 8: 1}, text)
    [theirs] = _rank_table.channels("näme", 8, {7: 0, 8: 1}, text)
    assert ours.remote_ip == address
    assert ours.key == theirs.key and ours.key.isascii() and ours.dials != theirs.dials


@pytest.mark.parametrize("text, cause", [
    ("", ":1:1:"), ("[]", "expected an object"), ("[" * 100_000, "nest"),
    (table(version="2.0"), "version"), (table(status="initializing"), "status"),
    (table(second={"host_ip": 7}), r"server_list\[1\].host_ip"),
    (table(second={"device": []}), "rank_id 1"),
    (table(second={"device": [{"device_id": "0", "rank_id": "0"}]}), "used twice"),
    (table(second={"device": [{"device_id": "0", "rank_id": "1"}]}), "give it a host_ip"),
    (table().replace("{", '{"version": "1.0", ', 1), "twice")], ids=lambda value: value[:20])
def test_rank_tables_that_are_rejected(text, cause):
    with raises(Code.LLM_LINK_FAILED, cause):
        _rank_table.channels("name", 7, {7: 0, 8: 1}, text)
