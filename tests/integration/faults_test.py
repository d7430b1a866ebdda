"""For each fault of the chaos run and of the node, `doctor` names it and a shipped alert fires."""

import contextlib
import ctypes
import datetime
import json
import os
import signal
import subprocess

import npulink
import pytest
from discovery_rig import cold_fleet_fixture, fleet_fixture, stands  # noqa: F401
from metrics_rig import (  # noqa: F401
    check_alerts, free_address_fixture, linked, logged, nodes_fixture, scrape, total, two_nodes)
from npulink_testing import BUILD, Child, Daemon, eventually, run
from python_rig import LAYOUT, NAME, random_tensors
from trust_rig import issue, site_fixture  # noqa: F401

IMPATIENT = ("--peer-timeout", "3000")
_held: list = []


def doctor(daemon, code):
    """What is not well, by its check."""
    finished = run(BUILD / "bin/npulink", "doctor", "--json", daemon=daemon)
    assert finished.returncode == code, finished.stdout
    return {finding["check"]: finding["detail"]
            for finding in json.loads(finished.stdout)["findings"]
            if finding["result"] != "ok" and finding["check"] != "config"}


def serve_private_memory(name=NAME):
    _held.append(npulink.Endpoint(name))
    _held.append(_held[-1].register(list(random_tensors(0)), LAYOUT, id=1))
    return _held[-2].name


def states(daemon):
    return [link["state"] for link in daemon.report("links")]


@contextlib.contextmanager
def own_network():
    """The calling thread, and what it starts, get a loopback of their own."""
    libc, new_network = ctypes.CDLL(None), 0x40000000
    with open("/proc/thread-self/ns/net") as original:
        if libc.unshare(new_network) != 0:
            pytest.skip("a network namespace needs root")
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            yield
        finally:
            assert libc.setns(original.fileno(), new_network) == 0


def check_lost_peer(nodes, pair):
    assert eventually(lambda: states(nodes[1]) == ["SUSPENDED"])
    with pytest.raises(npulink.UnavailableError):
        pair.pull().wait()
    found = doctor(nodes[1], code=1)
    assert "node 0 has been lost" in found["peers"] and "node 0 is suspended" in found["links"]
    assert total(nodes[1].metrics, "rail_up", peer=0) == 0
    check_alerts({"PeerLost", "RailDown", "LinksBroken"}, scrape(nodes[1].metrics))


def check_recovery(nodes, pair):
    assert eventually(lambda: states(nodes[1]) == ["READY"])
    assert pair.nothing_landed_late()
    assert doctor(nodes[1], code=0) == {}
    check_alerts({}, scrape(nodes[1].metrics))


def test_a_killed_client_and_its_successors(free_address, capfd):
    with two_nodes(free_address) as nodes, npulink.Endpoint(socket=nodes[1].socket) as decode:
        # Each draws a new cluster id, and the later ones a new name too.
        for name in NAME, NAME, "auto", "auto":
            with Child(nodes[0]) as prefill:
                decode.link(prefill.call(serve_private_memory, name))
                assert states(nodes[1]) == ["READY"] and doctor(nodes[1], code=0) == {}
                prefill.kill()
            assert eventually(lambda: states(nodes[1]) == ["FAULTED"])
        assert "the process at the other end has ended" in doctor(nodes[1], code=0)["links"]
        check_alerts({"LinksBroken"}, scrape(nodes[1].metrics))
        assert logged(r"link \d+ of user \d+ is (\w+) .*, node 0\)") == (
            ["ready", "faulted", "closed"] * 4)[:-1]


def test_a_frozen_client(nodes):
    with Child(nodes[0]) as prefill, npulink.Endpoint(socket=nodes[1].socket) as decode:
        peer = decode.link(prefill.call(serve_private_memory))
        prefill.freeze()
        pull = decode.pull(peer, 1, [0], decode.allocate_cache(LAYOUT, 1), [0], timeout=100)
        assert eventually(lambda: (total(nodes[1].metrics, "transfer_quiet_seconds") or 0) > 10)
        assert f"process {prefill.pid} " in doctor(nodes[0], code=1)["clients"]
        assert "with peer 0 has made no progress" in doctor(nodes[1], code=1)["stuck"]
        check_alerts({"TransferStuck"}, scrape(nodes[1].metrics))
        prefill.thaw()
        pull.wait()
        assert doctor(nodes[0], code=0) == {}


def test_a_killed_daemon(nodes):
    with linked(nodes) as pair:
        nodes[0].kill()
        assert "stale" in doctor(nodes[0], code=1)["socket"]
        check_alerts({"Down"}, scrape(nodes[0].metrics))
        check_lost_peer(nodes, pair)
        nodes[0].restart()
        check_recovery(nodes, pair)


def test_a_frozen_daemon(free_address):
    with two_nodes(free_address, *IMPATIENT) as nodes, linked(nodes) as pair:
        with pair.frozen_prefill_node():
            assert "is stopped" in doctor(nodes[0], code=1)["daemon"]
            check_alerts({"Down"}, scrape(nodes[0].metrics))
            check_lost_peer(nodes, pair)
        check_recovery(nodes, pair)


def test_a_dark_port(free_address):
    def rule(words):
        subprocess.run(["ip", "rule", *words.split()], check=True)

    with own_network(), two_nodes(free_address, *IMPATIENT) as nodes, linked(nodes) as pair:
        rule("add pref 2 lookup local")
        rule("del pref 0")
        rule(f"add pref 1 to {nodes[1].ip} blackhole")
        rule(f"add pref 1 from {nodes[1].ip} blackhole")
        check_lost_peer(nodes, pair)
        rule("del pref 1")
        rule("del pref 1")
        check_recovery(nodes, pair)


def test_hand_overs_whose_keys_never_meet(nodes):
    with linked(nodes) as pair:
        before = scrape(nodes[0].metrics)
        assert pair.offer("cmpl-7", lease=.01).wait() == npulink.Outcome.EXPIRED
        assert "offer 'cmpl-7' failed" in doctor(nodes[0], code=0)["hand-overs"]
        check_alerts({"HandOversFailing"}, scrape(nodes[0].metrics), before)


def test_a_link_to_a_program_that_has_not_started(free_address, capfd):
    with two_nodes(free_address) as nodes, npulink.Endpoint(socket=nodes[1].socket) as decode:
        before = scrape(nodes[1].metrics)
        for _ in range(2):
            with pytest.raises(npulink.UnavailableError):
                decode.link(NAME)
        found = doctor(nodes[1], code=0)["linking"]
        assert f"failed to link to {NAME} in the last minute: " in found and "listens" in found
        assert len(logged(rf"session \d+ of user \d+ failed to link to {NAME}: .*listens")) == 2
        check_alerts({"LinksFailing"}, scrape(nodes[1].metrics), before)
        with npulink.Endpoint(NAME, socket=nodes[0].socket):
            # To ask for a link that is there already is no failure either.
            assert decode.link(NAME).cluster_id == decode.link(NAME).cluster_id
            assert doctor(nodes[1], code=0) == {}
        assert total(nodes[1].metrics, "link_failures_total") == 2
        assert total(nodes[1].metrics, "link_failures_total", reason="unreachable") == 2


def test_a_reload_while_dns_does_not_answer_keeps_the_old_addresses(tmp_path, capfd):
    for name, text in {"hosts": "127.0.0.1 prefill-1\n", "resolv.conf": "nameserver 127.0.0.1\n",
                       "nsswitch.conf": "hosts: files dns\n"}.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "npulink").symlink_to(BUILD / "bin/npulink")
    (tmp_path / "npulinkd").write_text(f"""#!/bin/sh
        exec unshare --mount sh -ec 'for name in hosts resolv.conf nsswitch.conf; do
          mount --bind {tmp_path}/$name /etc/$name; done; exec "$0" "$@"' {BUILD}/bin/npulinkd "$@"
        """)
    (tmp_path / "npulinkd").chmod(0o755)
    config = tmp_path / "numa_config.json"
    config.write_text(run(BUILD / "bin/npulink", "config", "init", "--protocol", "tcp",
                          "--hosts", "prefill-1,127.0.0.2").stdout)
    flags = "--config", config, "--node-id"
    with (own_network(), Daemon(*flags, "0", programs=tmp_path) as named,
          Daemon(*flags, "1", programs=tmp_path) as other):
        # The name is now left to a server that is not there.
        (tmp_path / "hosts").write_text("")
        for daemon in named, other:
            daemon.signal(signal.SIGHUP)
        assert eventually(lambda: len(logged("reloaded the cluster description")) == 2)
        assert logged("cannot look up the host prefill-1")
        with (npulink.Endpoint(NAME, socket=named.socket) as prefill,
              npulink.Endpoint(socket=other.socket) as decode):
            assert decode.link(NAME).cluster_id == prefill.cluster_id


def test_etcd_is_down(fleet, free_address):
    metrics = free_address()
    daemon = fleet.daemon(0, "--metrics", metrics)
    assert stands(daemon, "JOINED") and "etcd" not in doctor(daemon, code=0)
    check_alerts({}, scrape(metrics))
    fleet.kill_etcd()
    assert stands(daemon, "UNREACHABLE") and fleet.url in doctor(daemon, code=1)["etcd"]
    check_alerts({"EtcdLost"}, scrape(metrics))


def test_a_drain_that_was_forgotten(free_address):
    metrics = free_address()
    with Daemon("--metrics", metrics) as daemon:
        assert run(BUILD / "bin/npulink", "drain", daemon=daemon).returncode == 0
        assert "draining" in doctor(daemon, code=0)["drain"]
        check_alerts({"StillDraining"}, scrape(metrics))


def test_a_certificate_near_its_end(site, free_address):
    metrics, folder = free_address(), site.tls(0)
    daemon = site.start(0, "--metrics", metrics, "--tls-dir", folder)
    check_alerts({}, scrape(metrics))
    soon = datetime.datetime.now(datetime.timezone.utc) + datetime.timedelta(days=3)
    os.replace(issue(folder, 2020, f"{soon:%Y%m%d%H%M%S}"), folder / "cert.pem")
    daemon.signal(signal.SIGHUP)
    assert eventually(lambda: "within 3 days" in doctor(daemon, code=0).get("tls", ""))
    check_alerts({"CertificateExpiring"}, scrape(metrics))


def test_a_failed_reload(nodes):
    good = nodes.config.read_text()
    for text, alerts in ("{", {"ReloadFailed"}), (good, set[str]()):
        nodes.config.write_text(text)
        nodes[0].signal(signal.SIGHUP)
        assert eventually(lambda: total(nodes[0].metrics, "last_reload_successful") != len(alerts))
        assert ("was not reloaded" in doctor(nodes[0], code=0).get("reload", "")) == bool(alerts)
        check_alerts(alerts, scrape(nodes[0].metrics))
