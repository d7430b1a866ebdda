"""npulinkd --metrics, the example alerts, and the id that a failed transfer has everywhere."""

import contextlib
import ctypes
import json
import os
import re
import subprocess
import urllib.error
import urllib.parse
from pathlib import Path

import npulink
import pytest
from metrics_rig import (  # noqa: F401
    ALERTS, free_address_fixture, get, linked, logged, nodes_fixture, total, two_nodes)
from npulink_testing import BUILD, SOURCE, Daemon, eventually, run


def id_in(error):
    return re.findall("transfer ([0-9a-f]{12}): ", str(error))[0]


def both_ends_log(transfer):
    pattern = rf"transfer {transfer} .*failed \((\w+), link \d+, peer (\d)"
    return eventually(lambda: sorted(logged(pattern)) == [("in", "0"), ("out", "1")])


def test_prometheus_counts_the_bytes_that_moved(nodes, free_address, tmp_path):
    pulled = pushed = 0
    for _ in range(2):
        with linked(nodes) as pair:
            block = pair.computed[:, 0].nbytes
            for _ in range(10):
                pair.pull().wait()
                pulled += 2 * block
            assert pair.has_only()
            pair.decode.push(pair.peer, pair.cache, [5], pair.source.id, [7]).wait()
            assert (pair.computed[:, 7] == pair.received[:, 5]).all()
            pushed += block
            assert total(nodes[1].metrics, "links", state="ready") == 1
            assert total(nodes[1].metrics, "sessions", user=os.getuid()) == 1
            assert total(nodes[1].metrics, "rail_up", peer=0) == 1

    (tmp_path / "prometheus.yml").write_text(json.dumps({
        "global": {"scrape_interval": "1s"},
        "rule_files": [str(ALERTS)],
        "scrape_configs": [{"job_name": "npulink", "static_configs": [
            {"targets": [nodes[0].metrics, nodes[1].metrics]}]}]}))
    address = free_address()
    server = subprocess.Popen(["prometheus", f"--config.file={tmp_path}/prometheus.yml",
                               f"--storage.tsdb.path={tmp_path}/data", "--log.level=warn",
                               f"--web.listen-address={address}"])

    def ask(name, node, direction):
        query = (f'sum(npulink_{name}{{instance="{nodes[node].metrics}",peer="{1 - node}",'
                 f'transport="tcp",direction="{direction}"}})')
        with contextlib.suppress(urllib.error.URLError, IndexError):
            answer = json.loads(get(address, "/api/v1/query?query=" + urllib.parse.quote(query)))
            return int(answer["data"]["result"][0]["value"][1])

    try:
        assert eventually(lambda: all(ask("transfer_bytes_total", n, "in") for n in (0, 1)), 90)
        for name in "transfer_bytes_total", "rail_bytes_total":
            assert ask(name, 1, "in") == ask(name, 0, "out") == pulled
            assert ask(name, 1, "out") == ask(name, 0, "in") == pushed
        assert ask("transfer_duration_seconds_count", 1, "in") == 20
    finally:
        server.kill()
        server.wait()


def test_counters_outlast_the_peer_and_ids_differ_after_its_restart(nodes):
    ids = set()
    for meeting in 1, 2, 3:
        with linked(nodes) as pair:
            pair.pull().wait()
            with pytest.raises(npulink.InvalidArgumentError) as refusal:
                pair.pull([99, 1]).wait()
            ids.add(id_in(refusal.value))
        nodes[0].restart()
        assert eventually(lambda: total(nodes[1].metrics, "rail_up") == 0)
        for name in "transfer_bytes_total", "rail_bytes_total":
            assert total(nodes[1].metrics, name) == meeting * pair.computed[:, :2].nbytes
        assert total(nodes[1].metrics, "transfer_failures_total", reason="refused") == meeting
    assert len(ids) == 3


def test_a_stuck_transfer_is_found_and_has_one_id(free_address, capfd):
    with two_nodes(free_address) as nodes, linked(nodes) as pair:
        with pair.frozen_prefill_node():
            pull = pair.pull(timeout=100)
            assert eventually(lambda: (total(nodes[1].metrics, "transfer_quiet_seconds") or 0) > .2)
            assert total(nodes[1].metrics, "oldest_transfer_age_seconds", peer=0) > .2
            with pytest.raises(npulink.ExpiredError) as expired:
                pair.pull([3], [3], timeout=.2).wait()
            view = nodes[1].report("top")
        pull.wait()
        assert total(nodes[1].metrics, "oldest_transfer_age_seconds") == 0
        assert both_ends_log(id_in(expired.value))
    (stuck,), (failed,) = view["transfers"], view["failures"]
    assert (stuck["peer"], stuck["direction"], stuck["bytes_done"]) == ("0", "in", 0)
    assert stuck["bytes_total"] == pair.computed[:, :2].nbytes and stuck["quiet_ms"] > 1000
    assert (failed["transfer"]["id"], failed["reason"]) == (id_in(expired.value), "timeout")


def test_a_claim_that_waits_is_no_transfer(nodes):
    with linked(nodes) as pair:
        claim = pair.claim()
        assert eventually(lambda: total(nodes[0].metrics, "claims") == 1)
        assert not any(total(nodes[node].metrics, "transfers_in_flight") for node in (0, 1))
        pair.offer().wait()
        claim.wait()
        assert total(nodes[0].metrics, "transfer_bytes_total") == pair.computed[:, :2].nbytes


def test_the_log_counts_the_failures_that_it_leaves_out(free_address, capfd):
    ids = []
    with two_nodes(free_address) as nodes, linked(nodes) as pair:
        for _ in range(400):
            with pytest.raises(npulink.InvalidArgumentError) as refusal:
                pair.pull([99, 1]).wait()
            ids.append(id_in(refusal.value))
        assert both_ends_log(ids[0])
        assert eventually(lambda: 2 * len(ids) == sum(
            int(count or 1) for count in logged(r"failed \(|left out (\d+) more")))
    assert logged("left out")


@pytest.mark.parametrize("thread, loop", [("control", "control"), ("io", "io0")])
def test_a_scrape_does_not_wait_for_a_stuck_thread(free_address, thread, loop):
    seize, interrupt, detach, any_thread = 0x4206, 0x4207, 17, 0x40000000
    ptrace = ctypes.CDLL(None).ptrace
    address = free_address()
    with Daemon("--metrics", address, "--io-threads", "1") as daemon:
        # Threads that it starts inherit its name, and have later ids.
        task = min(int(path.parent.name) for path in Path(f"/proc/{daemon.pid}/task").glob("*/comm")
                   if path.read_text().strip() == thread)
        if ptrace(seize, task, None, None) != 0:
            pytest.skip("stopping one thread needs ptrace")
        try:
            ptrace(interrupt, task, None, None)
            os.waitpid(task, any_thread)
            assert total(address, "loop_up", loop=loop) == 0
        finally:
            ptrace(detach, task, None, None)
        assert eventually(lambda: total(address, "loop_up") == 2)


def test_promtool_accepts_the_metrics_and_the_alerts_and_the_manual_has_them(nodes):
    with linked(nodes) as pair:
        offer = pair.offer()
        pair.claim().wait()
        offer.wait()
        page = get(nodes[1].metrics, "/metrics")
    subprocess.run(["promtool", "check", "metrics"], input=page, text=True, check=True)
    subprocess.run(["promtool", "check", "rules", ALERTS], check=True)
    subprocess.run(["promtool", "test", "rules", Path(__file__).with_name("alert_cases.yml")],
                   check=True)
    # faults_test.py makes the alerts of these two fire.
    optional = {"npulink_etcd_up", "npulink_certificate_expiry_timestamp_seconds"}
    assert all(name in page
               for name in {*re.findall(r"npulink_\w+", ALERTS.read_text())} - optional)
    manual = (SOURCE / "docs/monitoring.md").read_text()
    in_alerts = re.findall(r"npulink_\w+", ALERTS.read_text().replace("_bucket", ""))
    for name in re.findall(r"^# TYPE (\w+)", page, re.M) + in_alerts:
        assert name.startswith("npulink_") and f"`{name.removeprefix('npulink_')}`" in manual


def test_bad_addresses_and_requests_are_refused(free_address, tmp_path):
    address = free_address()
    with Daemon("--metrics", address.replace("127.0.0.1", "localhost")):
        for value, code, words in [("9509", 2, "--metrics takes"), (address, 1, "already in use")]:
            refused = run(BUILD / "bin/npulinkd", "--socket", tmp_path / "s", "--metrics", value)
            assert refused.returncode == code and words in refused.stderr
        with pytest.raises(urllib.error.HTTPError, match="404"):
            get(address, "/")
        assert total(address, "build_info") == 1
