"""What an operator drives: links, host names, the settings, `--check`, and a drain that lasts."""

import json
import re
import signal
import socket

import jsonschema  # type: ignore[import]
import npulink
import numpy as np
import pytest
from metrics_rig import logged
from npulink_testing import BUILD, SOURCE, Cluster, Daemon, eventually, run
from python_rig import LAYOUT, NAME, random_tensors

NPULINK, NPULINKD = BUILD / "bin/npulink", BUILD / "bin/npulinkd"
SCHEMA = json.loads((SOURCE / "config/settings.schema.json").read_text())


def cli(daemon, *arguments, code=0):
    finished = run(NPULINK, *arguments, daemon=daemon)
    assert finished.returncode == code, finished.stdout + finished.stderr
    return finished.stderr if code else finished.stdout


def check(*arguments):
    finished = run(NPULINKD, "--check", *arguments, RESOURCE_CONFIG_PATH="")
    return finished.returncode, finished.stderr


def test_an_operator_links_and_unlinks_what_applications_then_use(capfd):
    with (Cluster() as nodes,
          npulink.Endpoint(NAME, cluster_id=1, socket=nodes[0].socket) as prefill,
          npulink.Endpoint(cluster_id=2, socket=nodes[1].socket) as decode):
        computed, received = random_tensors(0), random_tensors(1)
        source = prefill.register(list(computed), LAYOUT)
        cache = decode.register(list(received), LAYOUT)
        link = json.loads(cli(nodes[1], "link", "2", "localhost:7000", "--json"))
        assert (link["state"], link["remote_cluster_id"]) == ("READY", 1)
        decode.pull(1, source.id, range(8), cache, range(8)).wait()
        assert np.array_equal(computed, received)
        assert "already linked" in cli(nodes[1], "link", "2", NAME, code=1)
        number = str(link["id"])
        [channel] = json.loads(cli(nodes[1], "channels", number, "--json"))
        assert (channel["state"], channel["bytes_received"]) == ("READY", computed.nbytes)

        nodes[0].freeze()
        assert "force" in cli(nodes[1], "unlink", number, "--graceful", "--timeout", "1", code=1)
        nodes[0].thaw()
        cli(nodes[1], "unlink", number, "--graceful")
        assert nodes[0].report("links") == nodes[1].report("links") == []
        assert "no channel" in cli(nodes[1], "channels", number, code=1)
        assert logged(r"user \d+ links cluster 2 of session") and logged(r"user \d+ unlinks link")


def test_a_link_that_cannot_be_made_says_why():
    with (Daemon() as daemon, npulink.Endpoint(NAME, cluster_id=1, socket=daemon.socket),
          npulink.Endpoint(cluster_id=2, socket=daemon.socket),
          npulink.Endpoint(cluster_id=2, socket=daemon.socket)):
        assert "no endpoint 3" in cli(daemon, "link", "3", NAME, code=1)
        assert "give the session" in cli(daemon, "link", "2", NAME, code=2)
        assert "cluster id or a name" in cli(daemon, "link", "1", "7000:", code=2)
        assert "listens at" in cli(daemon, "link", NAME, "127.0.0.1:7001", code=1)
        assert "no endpoint" in cli(daemon, "link", "1", NAME, "--session", "99", code=1)


def test_host_names_serve_wherever_an_address_is_written(tmp_path):
    with socket.socket() as first, socket.socket() as second:
        hosts = []
        for held, host in (first, "LocalHost"), (second, "127.0.0.2"):
            held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            held.bind((host, 0))
            hosts.append(f"{host}:{held.getsockname()[1]}")
        config = tmp_path / "numa_config.json"
        config.write_text(cli(None, "config", "init", "--hosts", ",".join(hosts),
                              "--protocol", "tcp"))
        assert '"localhost"' in config.read_text()
        cli(None, "config", "check", "--strict", config)
        cli(None, "certs", "--config", config, "--out", tmp_path)
        flags = [("--config", config, "--node-id", str(node), "--tls-dir",
                  tmp_path / f"127.0.0.{node + 1}") for node in (0, 1)]
        with (Daemon(*flags[0]) as named, Daemon(*flags[1]) as other,
              npulink.Endpoint("localhost:7000", cluster_id=7, socket=named.socket),
              npulink.Endpoint(socket=other.socket) as decode):
            assert decode.link("localhost:7000").cluster_id == 7
            assert [link["route"] for link in other.report("links")] == ["TCP"]
            assert "checked with 127.0.0.1" in cli(other, "doctor", "--peer", "localhost")

    config.write_text(cli(None, "config", "init", "--hosts", "localhost,192.0.2.2"))
    code, said = check("--config", config, "--node-id", "0")
    assert code == 2 and "localhost stands for 127.0.0.1" in said


def test_the_settings_in_force_make_a_file_that_gives_the_same(tmp_path, capfd):
    file = tmp_path / "settings.json"
    given = {"$schema": "x", "roce_tc": 96, "trusted_networks": ["10.0.0.0/8"],
             "log_level": "error",
             "tenants": {"serving": {"users": [1207], "quotas": {"memory": "1GiB"}}}}
    jsonschema.validate(given, SCHEMA)
    file.write_text(json.dumps(given))
    with Daemon("--settings", file, "--io-threads", "3") as daemon:
        assert not logged("serves node")
        file.write_text(json.dumps({**given, "roce_tc": 1, "log_level": "info"}))
        daemon.signal(signal.SIGHUP)
        assert eventually(lambda: logged("reloaded the cluster description"))
        now = daemon.report("settings")
    assert (now["roce_tc"], now["io_threads"], now["log_level"]) == (96, 3, "info")
    assert (now["peer_timeout"], now["strict_roce"], now["metrics"]) == (3000, False, None)
    assert now["tenants"]["serving"]["quotas"]["memory"] == 1 << 30
    jsonschema.validate(now, SCHEMA)
    assert {*now, "$schema"} == {*SCHEMA["properties"]}
    manual = (SOURCE / "docs/daemon.md").read_text()
    assert [key for key in now if not re.search(f"`{key}[`.]", manual)] == []

    now["state_dir"] = str(tmp_path)
    file.write_text(json.dumps(now))
    with Daemon("--settings", file) as daemon:
        assert daemon.report("settings") == {**now, "socket": daemon.socket}


def test_the_schema_and_the_daemon_agree_on_each_bound_and_choice(tmp_path):
    file = tmp_path / "settings.json"
    for key, rule in SCHEMA["properties"].items():
        values = [*rule["enum"], "other"] if "enum" in rule else []
        if "minimum" in rule:
            values = [rule["minimum"] - 1, rule["minimum"], rule["maximum"], rule["maximum"] + 1]
        # A node id must also be in the cluster description.
        for value in values[:2] if key == "node_id" else values:
            file.write_text(json.dumps({key: value}))
            valid = jsonschema.Draft7Validator(SCHEMA).is_valid({key: value})
            assert check("--settings", file)[0] == (0 if valid else 2), (key, value)


def test_a_check_says_what_it_was_given():
    code, said = check()
    assert code == 2 and "nothing to check" in said
    example = SOURCE / "config/examples/two_on_loopback.json"
    code, said = check("--config", example, "--node-id", "0")
    assert code == 0 and "no settings file was given" in said and "settings in" not in said
    assert run(NPULINKD, "-h").stdout == run(NPULINKD, "--help").stdout != ""


@pytest.mark.parametrize("node, change, words", [
    (0, {"port": 1}, "ipaddr or port"), (0, {"item_list": []}, "device ids"),
    (0, {"data_panel": {"avail_ports": "20000"}}, "avail_ports"), (1, {"port": 1}, None)])
def test_a_check_refuses_just_what_a_reload_refuses(node, change, words, capfd):
    with Cluster() as nodes:
        description = json.loads(nodes.config.read_text())
        description["cluster"][0]["cluster_nodes"][node].update(change)
        nodes.config.write_text(json.dumps(description))
        flags = ("--socket", nodes[0].socket, *nodes[0].flags)
        code, said = check(*flags)
        nodes[0].signal(signal.SIGHUP)
        assert eventually(lambda: logged("reloaded the cluster|was not reloaded"))
        assert code == (2 if logged("was not reloaded") else 0) == (2 if words else 0)
        assert not words or f"changes the {words}" in said
        nodes[0].kill()
        assert check(*flags)[0] == 0


def test_a_check_reads_the_key_of_the_running_daemon_whoever_asks(tmp_path):
    key = tmp_path / "cluster.key"
    assert run(NPULINKD, "--make-key", "--cluster-key", key).returncode == 0
    with Cluster("--cluster-key", key) as nodes:
        flags = ("--socket", nodes[0].socket, "--config", nodes.config, "--node-id", "0")
        assert check(*flags)[0] == 0
        key.unlink()
        code, said = check(*flags)
        assert code == 2 and str(key) in said


def test_a_drain_lasts_through_restarts_until_it_is_lifted():
    with Daemon() as daemon, npulink.Endpoint(NAME, socket=daemon.socket) as endpoint:
        cli(daemon, "drain")
        for _ in range(2):
            daemon.restart()
            assert eventually(lambda: daemon.report("status")["drain"]["stage"] == "DRAINED")
            with pytest.raises(npulink.UnavailableError, match="draining"):
                endpoint.link(NAME)
        cli(daemon, "drain", "--undo")
        daemon.restart()
        assert endpoint.link(NAME).cluster_id == endpoint.cluster_id


def test_a_drain_that_cannot_be_stored_says_so():
    with Daemon("--state-dir", "/dev/null/state") as daemon:
        finished = run(NPULINK, "drain", daemon=daemon)
        assert finished.returncode == 0 and "a restart will end this drain" in finished.stderr
        cli(daemon, "drain", "--undo")
