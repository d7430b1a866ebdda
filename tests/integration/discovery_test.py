"""Daemons find each other through a real etcd, and clients link by cluster id."""

import concurrent.futures
import itertools
import json
import os
import signal

import npulink
import pytest
from discovery_rig import (  # noqa: F401
    Party, cold_fleet_fixture, comes_to_know, discovery, fleet_fixture, known, record, stands)
from npulink_testing import BUILD, Child, Cluster, eventually, run


def test_sixteen_daemons_transfer_and_one_is_replaced(fleet):
    daemons = [fleet.daemon(node) for node in range(16)]
    parties = [fleet.party(daemon, 100 + node) for node, daemon in enumerate(daemons)]
    for one, other in itertools.permutations(parties, 2):
        assert one.reaches(other.cluster_id)
    assert all(known(daemon) == list(range(16)) for daemon in daemons)

    def restart():
        daemons[5].restart()
        return daemons[5]

    def move():
        daemons[5].kill()
        return fleet.daemon(5, ip="127.0.0.77")

    # The leases outlast the links' time-outs, so no replacement can be waiting for one to end.
    others = parties[:5] + parties[6:]
    replacement = parties[5]
    for replace in restart, move:
        # Or it would attach again, and take its name back.
        replacement.close()
        replacement = fleet.party(replace(), 105)
        for other in others:
            assert replacement.reaches(other.cluster_id)
            assert other.reaches(105)
    for one, other in itertools.permutations(others, 2):
        assert one.gets_bytes_of(other.cluster_id)


def test_the_keys_are_as_documented_and_a_clean_stop_removes_them(fleet):
    daemon = fleet.daemon(3, "--etcd-prefix", "/team/a/")
    endpoint_key = f"/team/a/endpoints/3/{os.getuid()}/127.0.0.4:7000"
    with Party(daemon, 2**64 - 1), Party(daemon, 9, port=None):
        assert eventually(lambda: set(fleet.entries()) == {"/team/a/nodes/3", endpoint_key})
        text, lease = fleet.entries()["/team/a/nodes/3"]
        assert lease and fleet.entries()[endpoint_key] == (str(2**64 - 1), lease)
    assert eventually(lambda: endpoint_key not in fleet.entries())

    (fleet.folder / "record.json").write_text(text)
    checked = run(BUILD / "bin/npulink", "config", "check", fleet.folder / "record.json")
    assert checked.returncode == 0
    [node] = json.loads(text)["cluster"][0]["cluster_nodes"]
    assert f"{node['ipaddr']}:{node['port']}" == daemon.report("status")["node"]["address"]

    neighbour, stranger = fleet.daemon(1, "--etcd-prefix", "/team/a"), fleet.daemon(2)
    assert comes_to_know(neighbour, [1, 3])
    assert stands(stranger, "JOINED") and known(stranger) == [2]
    daemon.close()
    assert "/team/a/nodes/3" not in fleet.entries()
    assert comes_to_know(neighbour, [1])


def test_host_nics_are_published_and_become_rails(fleet):
    daemons = []
    for node in 0, 1:
        ip, file = f"127.0.0.{node + 1}", fleet.folder / f"{node}.json"
        file.write_text(record(node, ip, port=fleet.port(ip), host_nic_list=[
            {"ipaddr": f"127.0.{rail}.{node + 1}"} for rail in (1, 2)]))
        daemons.append(fleet.daemon(node, "--config", file))
    fleet.party(daemons[1], 101)
    assert fleet.party(daemons[0], 100).reaches(101)
    [peer] = daemons[0].report("status")["peers"]
    assert [(rail["local_ip"], rail["remote_ip"]) for rail in peer["rails"]] == [
        ("127.0.1.1", "127.0.1.2"), ("127.0.2.1", "127.0.2.2")]


def test_a_second_daemon_with_one_id_is_refused_until_the_first_stops(fleet):
    first, other = fleet.daemon(0), fleet.daemon(1)
    assert stands(first, "JOINED")
    address = first.report("status")["node"]["address"]
    second = fleet.daemon(0, ip="127.0.0.9")
    assert stands(second, "REFUSED")
    refusal = f"node id 0 is taken by the daemon at {address}"
    assert refusal in discovery(second)["reason"]
    assert refusal in " ".join(run(BUILD / "bin/npulink", "status", daemon=second).stdout.split())

    caller = fleet.party(other, 1)
    fleet.party(second, 20)
    with Party(first, 10):
        assert caller.reaches(10)
    assert not any("127.0.0.9" in key for key in fleet.entries())
    first.close()
    assert caller.reaches(20)


def test_a_link_waits_for_its_id_and_an_unlink_needs_no_name(fleet):
    here, there = fleet.daemon(0), fleet.daemon(1)
    caller = fleet.party(here, 1, port=None)
    assert stands(here, "JOINED")
    with pytest.raises(npulink.Error, match="no named endpoint of .* has the id 2, after 300 ms"):
        caller.link(cluster_id=2, timeout=0.3)

    with concurrent.futures.ThreadPoolExecutor() as pool:
        waiting = pool.submit(caller.link, cluster_id=2)
        assert not concurrent.futures.wait([waiting], 0.3).done
        callee = fleet.party(there, 2)
        peer = waiting.result()
    assert caller.gets_bytes_of(2)
    peer.unlink()
    assert here.report("links") == there.report("links") == []
    peer.unlink()

    # The caller has no name at all.
    assert caller.reaches(2)
    callee.link(cluster_id=1).unlink()
    assert here.report("links") == there.report("links") == []

    peer = caller.link(cluster_id=2)
    there.kill()
    with pytest.raises(npulink.Error, match="force removes this end alone"):
        peer.unlink()
    assert len(here.report("links")) == 1


def test_an_ambiguous_id_is_refused_by_name(fleet):
    daemons = [fleet.daemon(node) for node in range(3)]
    caller, twin = fleet.party(daemons[0], 1), fleet.party(daemons[1], 7)
    fleet.party(daemons[2], 7)
    assert eventually(lambda: sum("/endpoints/" in key for key in fleet.entries()) == 3)
    # Once this node is known, so is all that came before.
    fleet.put("/npulink/nodes/9", record(9, "127.0.0.99"))
    assert comes_to_know(daemons[0], [0, 1, 2, 9])
    with pytest.raises(npulink.Error, match="0.2:7000 on node 1 and 127.0.0.3:7000 on node 2"):
        caller.link(cluster_id=7)
    twin.close()
    assert eventually(lambda: not any("/endpoints/1/" in key for key in fleet.entries()))
    fleet.delete("/npulink/nodes/9")
    assert comes_to_know(daemons[0], [0, 1, 2])
    assert caller.reaches(7)


def test_a_listing_counts_only_for_its_tenant_and_only_if_the_endpoint_agrees(fleet):
    # The second daemon is of another prefix, so it does not correct what is said of it here.
    here, there = fleet.daemon(0), fleet.daemon(1, "--etcd-prefix", "/other")
    assert stands(here, "JOINED") and stands(there, "JOINED")
    fleet.put("/npulink/nodes/1", fleet.entries()["/other/nodes/1"][0])
    fleet.put("/other/nodes/0", fleet.entries()["/npulink/nodes/0"][0])
    caller = fleet.party(here, 1)
    fleet.party(there, 2)
    key = f"/npulink/endpoints/1/{os.getuid()}/127.0.0.2:7000"
    fleet.put("/npulink/endpoints/1/others/127.0.0.2:7000", "3")
    fleet.put(key, "2\n")
    assert caller.reaches(2)
    with pytest.raises(npulink.Error, match="no named endpoint of .* has the id 3"):
        caller.link(cluster_id=3, timeout=0.3)

    fleet.put(key, "3")
    fleet.put("/npulink/nodes/9", record(9, "127.0.0.99"))
    assert comes_to_know(here, [0, 1, 9])
    with pytest.raises(npulink.Error, match="127.0.0.2:7000 now has the id 2"):
        caller.link(cluster_id=3, timeout=2)


def test_without_etcd_only_this_node_is_searched():
    with (Cluster() as cluster, Party(cluster[0], 1) as caller, Party(cluster[0], 2, port=7001),
          Party(cluster[1], 3)):
        assert discovery(cluster[0])["state"] == "OFF"
        assert caller.reaches(2)
        caller.link(cluster_id=2).unlink()
        assert cluster[0].report("links") == []
        with pytest.raises(npulink.InvalidArgumentError, match="run npulinkd with --etcd"):
            caller.link(cluster_id=3)
        neither_or_both: list[dict] = [{}, {"name": "127.0.0.2:7000", "cluster_id": 3}]
        for arguments in neither_or_both:
            with pytest.raises(npulink.InvalidArgumentError, match="a name or a cluster_id"):
                caller.link(**arguments)


def test_a_node_that_has_just_started_links_by_name(fleet):
    old = fleet.daemon(0)
    fleet.party(old, 1)
    assert stands(old, "JOINED")
    fleet.etcd.send_signal(signal.SIGSTOP)
    caller = fleet.party(fleet.daemon(1), 2)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        linking = pool.submit(caller.link, "127.0.0.1:7000")
        assert not concurrent.futures.wait([linking], 0.3).done
        fleet.etcd.send_signal(signal.SIGCONT)
        assert linking.result().cluster_id == 1
    assert caller.gets_bytes_of(1)


def test_a_file_and_etcd_make_one_description_through_reloads(fleet):
    file = fleet.folder / "config.json"
    description = json.loads(record(0, "127.0.0.1", port=fleet.port()))
    file.write_text(json.dumps(description))
    filed, other = fleet.daemon(0, "--config", file), fleet.daemon(1)
    fleet.party(other, 2)
    assert comes_to_know(filed, [0, 1])

    # The file is wrong about node 1, whose own word counts.
    nodes = description["cluster"][0]["cluster_nodes"]
    nodes[0]["item_list"][0]["ipaddr"] = "127.0.0.50"
    nodes += [json.loads(record(node, ip))["cluster"][0]["cluster_nodes"][0]
              for node, ip in ((1, "127.0.0.60"), (7, "127.0.0.61"))]
    file.write_text(json.dumps(description))
    filed.signal(signal.SIGHUP)
    other.signal(signal.SIGHUP)
    assert comes_to_know(filed, [0, 1, 7])
    assert eventually(lambda: "127.0.0.50" in fleet.entries()["/npulink/nodes/0"][0])
    assert fleet.party(filed, 1).reaches(2)
    assert known(other) == [0, 1]


def test_bad_records_are_skipped_and_spoil_nothing(fleet, capfd):
    daemons = [fleet.daemon(node) for node in range(2)]
    assert comes_to_know(daemons[0], [0, 1])
    bad = {
        "nodes/10": ("", "record:1:1: error"),
        "nodes/11": (record(11, "127.0.0.21")[:-9], "error"),
        "nodes/12": (record(13, "127.0.0.22"), "must describe node 12"),
        "nodes/14": (record(14, "127.0.0.24", port=70000), "port"),
        "nodes/15": (record(15, "0.0.0.0"), "numeric IP address"),
        "nodes/16": (record(16, "127.0.0.1"), "127.0.0.1 belongs to node 0"),
        "nodes/17": (record(17, "127.0.0.27", item_list=[{"item_id": 0, "ipaddr": "127.0.0.2"}]),
                     "127.0.0.2 belongs to node 1"),
        "nodes/18": (record(18, "127.0.0.28") + " " * 70_000, "may have 65536"),
        "nodes/19": ("[" * 50_000, "error"),
        "nodes/01": (record(1, "127.0.0.29"), "plain node id"),
        "endpoints/20/0": ("1", "NODE/TENANT/IP:PORT"),
        "endpoints/20/0/127.0.0.30:1": ("-1", "not a cluster id"),
    }
    for key, (value, _) in bad.items():
        fleet.put(f"/npulink/{key}", value)
    fleet.put(b"/npulink/nodes/\x1b[2J\n", b"\xff")
    fleet.put("/npulink/later/kind", "{")
    fleet.put("/npulink/nodes/30", "\ufeff// by hand\r\n" + record(30, "127.0.0.40"))

    for daemon in daemons[0], fleet.daemon(2):
        assert comes_to_know(daemon, [0, 1, 2, 30])
        skipped = {entry["key"]: entry["reason"] for entry in discovery(daemon)["skipped"]}
        assert len(skipped) == len(bad) + 1
        for key, (_, reason) in bad.items():
            assert reason in skipped[f"/npulink/{key}"]
    log = capfd.readouterr().err
    assert log.count("skipping etcd's /npulink/nodes/12:") == 3 and "\x1b" not in log

    # A daemon mends its own record.
    fleet.put("/npulink/nodes/1", "nonsense")
    fleet.delete("/npulink/nodes/\x1b[2J\n")
    assert eventually(lambda: "127.0.0.2" in fleet.entries()["/npulink/nodes/1"][0])
    fleet.party(daemons[1], 2)
    assert fleet.party(daemons[0], 1).reaches(2)
    for key in bad:
        fleet.delete(f"/npulink/{key}")
    assert eventually(lambda: discovery(daemons[0])["skipped"] == [])


# Of a child process.
_instances: list = []


def _start_datadist(cluster_id, name):
    import llm_datadist as llm
    instance = llm.LLMDataDist(llm.LLMRole.PROMPT if name else llm.LLMRole.DECODER, cluster_id)
    config = llm.LLMConfig()
    config.device_id = 0
    config.enable_cache_manager = True
    if name:
        config.listen_ip_info = name
    instance.init(config.generate_options())
    _instances.append(instance)


def _datadist_succeeds(call, cluster_id):
    import llm_datadist as llm
    cluster = llm.LLMClusterInfo()
    cluster.remote_cluster_id = cluster_id
    return getattr(_instances[0], call)([cluster], 30_000)[0] == llm.LLMStatusCode.LLM_SUCCESS


def test_llm_datadist_needs_no_address(fleet):
    here, there = fleet.daemon(0), fleet.daemon(1)
    with Child(here) as decoder, Child(there) as prompt:
        prompt.call(_start_datadist, 2, "127.0.0.2:7000")
        decoder.call(_start_datadist, 1, "")
        assert decoder.call(_datadist_succeeds, "link_clusters", 2)
        assert len(there.report("links")) == 1
        assert decoder.call(_datadist_succeeds, "unlink_clusters", 2)
        assert here.report("links") == there.report("links") == []


OWN = ("--node-id", "1", "--address", "127.0.0.1")


@pytest.mark.parametrize("flags, cause", [
    (("--etcd", "ftp://127.0.0.1:1", *OWN), "--etcd takes URLs such as"),
    (("--etcd", "127.0.0.1:99999", *OWN), "--etcd takes URLs such as"),
    (("--etcd", ",", *OWN), "1 to 32 URLs"),
    (("--etcd", "http://me:secret@127.0.0.1:1", *OWN), "no user name or password"),
    (("--etcd", "http://127.0.0.1:1,https://127.0.0.1:2", *OWN), "make them all https"),
    (("--etcd", "127.0.0.1:1", "--etcd-ca", __file__, "--etcd-cert", "x", *OWN), "go together"),
    (("--etcd", "127.0.0.1:1", "--etcd-ca", "/dev/null", *OWN), "not in PEM form"),
    (("--etcd", "127.0.0.1:1", "--etcd-prefix", "a b", *OWN), "without blanks"),
    (("--etcd", "127.0.0.1:1"), "give --address and --node-id, or --config"),
    (("--etcd", "127.0.0.1:1", "--node-id", "1", "--address", "0.0.0.0"), "others can call"),
    (("--etcd", "127.0.0.1:1", "--node-id", "1", "--address", "no_host"), "--address takes"),
    (OWN, "need --etcd"),
])
def test_bad_flags_are_refused(flags, cause, tmp_path):
    finished = run(BUILD / "bin/npulinkd", "--socket", tmp_path / "socket", *flags)
    assert finished.returncode == 2 and cause in finished.stderr
    assert "secret" not in finished.stderr
