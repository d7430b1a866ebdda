"""What becomes of daemons and links when etcd fails them, and how they reach it over TLS."""

import json
import os
import signal
import time
from pathlib import Path

import npulink
import pytest
from discovery_rig import (  # noqa: F401
    cold_fleet_fixture, comes_to_know, discovery, fleet_fixture, known, record, stands)
from npulink_testing import Daemon, eventually, run


def cores_used(daemon, seconds):
    def used():
        fields = Path(f"/proc/{daemon.pid}/stat").read_text().split()
        return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")

    before = used()
    time.sleep(seconds)
    return (used() - before) / seconds


def test_links_and_known_nodes_outlast_an_outage(fleet):
    daemons = [fleet.daemon(node, lease=2) for node in range(3)]
    first, second, third = [fleet.party(daemon, node) for node, daemon in enumerate(daemons)]
    assert first.reaches(1) and second.reaches(2)
    assert eventually(lambda: len(fleet.entries()) == 6) and comes_to_know(daemons[0], [0, 1, 2])
    fleet.put("/npulink/nodes/9", record(9, "127.0.0.99"))
    assert all(comes_to_know(daemon, [0, 1, 2, 9]) for daemon in daemons)

    fleet.kill_etcd()
    assert all(stands(daemon, "UNREACHABLE") for daemon in daemons)
    fleet.party(daemons[1], 11, port=7001)
    with pytest.raises(npulink.Error, match=f"has the id 11, and .* etcd at {fleet.url}"):
        first.link(cluster_id=11, timeout=2.5)
    assert known(daemons[0]) == [0, 1, 2, 9]
    assert first.gets_bytes_of(1) and first.reaches(2)

    fleet.start_etcd()
    assert first.reaches(11) and third.gets_bytes_of(1)


def test_nodes_stay_known_when_etcd_has_lost_its_data(fleet):
    watcher, slow, dead = fleet.daemon(0, lease=3), fleet.daemon(1), fleet.daemon(2)
    caller = fleet.party(watcher, 1)
    fleet.party(slow, 2)
    assert caller.reaches(2) and comes_to_know(watcher, [0, 1, 2])

    slow.freeze()
    fleet.kill_etcd(lose_data=True)
    dead.kill()
    assert stands(watcher, "UNREACHABLE")
    fleet.start_etcd()
    assert stands(watcher, "JOINED")
    assert known(watcher) == [0, 1, 2] and "/npulink/nodes/1" not in fleet.entries()
    slow.thaw()
    assert fleet.party(fleet.daemon(3), 4).reaches(2)
    assert comes_to_know(watcher, [0, 1, 3])
    assert caller.gets_bytes_of(2)


def test_a_node_whose_lease_ends_leaves_and_comes_back_with_its_links(fleet):
    watcher, sleeper = fleet.daemon(0), fleet.daemon(1, lease=2)
    caller = fleet.party(watcher, 1)
    fleet.party(sleeper, 2)
    assert caller.reaches(2)
    sleeper.freeze()
    assert comes_to_know(watcher, [0])
    sleeper.thaw()
    assert caller.gets_bytes_of(2)
    assert fleet.party(watcher, 3, port=7001).reaches(2)


def test_a_watch_that_falls_behind_a_compaction_misses_nothing(fleet, capfd):
    daemon = fleet.daemon(0)
    assert stands(daemon, "JOINED")
    daemon.freeze()
    # More than the connection and etcd's queue for the watch can hold.
    for size in [1_000_000] * 16 + [1] * 400:
        fleet.put("/npulink/filler", "x" * size)
    fleet.put("/npulink/nodes/9", record(9, "127.0.0.99"))
    fleet.put("/npulink/filler", "")
    fleet.call("kv/compaction", revision=fleet.put("/npulink/filler", ""), physical=True)
    daemon.thaw()
    assert comes_to_know(daemon, [0, 9])
    assert "compacted" in capfd.readouterr().err


def test_a_daemon_serves_and_rests_without_etcd_and_takes_the_member_that_answers(cold_fleet):
    fleet = cold_fleet
    daemon = fleet.daemon(0, url=f"127.0.0.1:{fleet.port()}, {fleet.url}/", lease=10)
    assert stands(daemon, "UNREACHABLE")
    with npulink.Endpoint("127.0.0.1:1", socket=daemon.socket) as endpoint:
        endpoint.link(cluster_id=endpoint.cluster_id).unlink()
    # The bound only tells resting from spinning.
    assert cores_used(daemon, 2) < 0.05

    fleet.start_etcd()
    assert stands(daemon, "JOINED") and discovery(daemon)["member"] == fleet.url
    assert cores_used(daemon, 2) < 0.05

    fleet.etcd.send_signal(signal.SIGSTOP)
    assert stands(daemon, "UNREACHABLE")
    daemon.close()


def certify(folder, name, authority=None):
    stem = Path(folder, name)
    signer = (("-CA", f"{authority}.crt", "-CAkey", f"{authority}.key",
               "-addext", "basicConstraints=CA:FALSE", "-addext", "subjectAltName=IP:127.0.0.1")
              if authority else ())
    made = run("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256",
               "-nodes", "-subj", f"/CN={name}", "-keyout", f"{stem}.key", "-out", f"{stem}.crt",
               *signer)
    assert made.returncode == 0, made.stderr
    return stem


def test_https_checks_both_certificates(cold_fleet):
    fleet = cold_fleet
    authority, other = certify(fleet.folder, "authority"), certify(fleet.folder, "other")
    server, client = (certify(fleet.folder, name, authority) for name in ("server", "client"))
    url = f"https://127.0.0.1:{fleet.port()}"
    fleet.start_etcd("--cert-file", f"{server}.crt", "--key-file", f"{server}.key",
                     "--client-cert-auth", "--trusted-ca-file", f"{authority}.crt", also_at=url)

    identity = "--etcd-cert", f"{client}.crt", "--etcd-key", f"{client}.key"
    good = fleet.daemon(0, "--etcd-ca", f"{authority}.crt", *identity, url=url)
    nameless = fleet.daemon(1, "--etcd-ca", f"{authority}.crt", url=url)
    doubting = fleet.daemon(2, "--etcd-ca", f"{other}.crt", *identity, url=url)
    assert stands(good, "JOINED")
    assert stands(nameless, "UNREACHABLE") and stands(doubting, "UNREACHABLE")
    assert list(fleet.entries()) == ["/npulink/nodes/0"]


def test_a_node_whose_record_is_deleted_loses_its_links_and_makes_no_new_ones(fleet):
    member = fleet.daemon(0)
    port = fleet.port("127.0.0.2")
    fleet.put("/npulink/nodes/1", record(1, "127.0.0.2", port=port))
    assert comes_to_know(member, [0, 1])
    # It has a file, and so does not write its record again.
    description = json.loads(record(1, "127.0.0.2", port=port))
    description["cluster"][0]["cluster_nodes"] += json.loads(
        fleet.entries()["/npulink/nodes/0"][0])["cluster"][0]["cluster_nodes"]
    (fleet.folder / "both.json").write_text(json.dumps(description))
    outsider = fleet.enter_context(Daemon("--config", fleet.folder / "both.json", "--node-id", "1",
                                          ip="127.0.0.2"))
    name = fleet.party(member, 7).name
    caller = fleet.party(outsider, 8)
    caller.link(name)
    assert caller.gets_bytes_of(7)

    fleet.delete("/npulink/nodes/1")
    assert eventually(lambda: not member.report("status")["peers"])
    with pytest.raises(npulink.Error):
        caller.gets_bytes_of(7)
    with pytest.raises(npulink.UnavailableError, match="not in its cluster description"):
        fleet.party(outsider, 9, port=7001).link(name)
