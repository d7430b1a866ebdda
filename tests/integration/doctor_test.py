"""npulink doctor, on real daemons with each fault that can be staged."""

import contextlib
import fcntl
import json
import os
import pty
import resource
import shutil
import signal
import socket
import struct
import subprocess
import sys
import termios
from pathlib import Path

import npulink
import pytest
from npulink_testing import BUILD, SOURCE, Cluster, Daemon, eventually, run

NPULINK = BUILD / "bin" / "npulink"


class Report:
    def __init__(self, path, *options, code, **environment):
        finished = run(NPULINK, "doctor", "--json", "--socket", path, *options,
                       **{"RESOURCE_CONFIG_PATH": "", **environment})
        assert finished.returncode == code, finished.stdout + finished.stderr
        report = json.loads(finished.stdout)
        assert report["ok"] == (code == 0)
        self.findings, self.probes = report["findings"], report["probes"]
        for finding in self.findings:
            assert bool(finding["fix"]) == (finding["result"] != "ok")

    def text(self, check, result):
        """The detail and the fix of the one such finding."""
        [found] = [f for f in self.findings if (f["check"], f["result"]) == (check, result)]
        return f"{found['detail']} {found['fix']}"


def held(daemon):
    """What a probe might leave behind."""
    maps = Path(f"/proc/{daemon.pid}/maps").read_text()
    return (maps.count("npulink-probe"), daemon.report("channels"),
            daemon.report("status")["sessions"])


def one_node(folder, **more):
    path = folder / "one.json"
    path.write_text(json.dumps({**more, "cluster": [{"cluster_nodes": [{
        "node_id": 0, "node_type": "box", "ipaddr": "192.0.2.1", "port": 2509,
        "item_list": [{"item_id": 0, "device_id": 0}]}]}]}))
    return path


@pytest.fixture(name="cluster")
def cluster_fixture():
    with Cluster() as cluster:
        yield cluster


def test_a_healthy_node_passes_and_dials_nobody(cluster):
    report = Report(cluster[0].socket, code=0)
    assert "over shm" in report.text("transfer", "ok")
    assert '"item_def" is missing' in report.text("config", "warning")
    assert "cluster.key" in report.text("tls", "ok")
    assert cluster[0].report("status")["peers"] == cluster[1].report("status")["peers"] == []


def test_a_peer_with_no_application_is_tried_both_ways_and_keeps_nothing(cluster):
    address = cluster[1].report("status")["node"]["address"]
    for name in ["1", cluster[1].ip, address]:
        report = Report(cluster[0].socket, "--peer", name, code=0)
        probe = report.probes[1]
        assert (probe["transport"], probe["address"]) == ("tcp", address)
        assert min(probe["speed"].values()) > 0
        assert "1 peer" in report.text("versions", "ok")
    [peer] = cluster[1].report("status")["peers"]
    assert sum(rail["bytes_received"] for rail in peer["rails"]) >= 3 * 4 * 2**22
    assert sum(rail["bytes_sent"] for rail in peer["rails"]) >= 3 * 5 * 2**22
    for daemon in cluster[0], cluster[1]:
        assert eventually(lambda: held(daemon) == (0, [], []))


@pytest.mark.parametrize("options, words", [
    (["--peer", "prefill_1"], "a host name or an IP address"),
    (["--peer", "\x1b[2J"], "\\x1b[2J"),
    (["--peer", "7"], "no node 7"),
    (["--peer", "127.0.0.2:1"], "no daemon at 127.0.0.2:1"),
    (["--timeout", "0"], "from 1 to 30"),
])
def test_bad_input_exits_with_2_and_dials_nobody(cluster, options, words):
    finished = run(NPULINK, "doctor", *options, daemon=cluster[0])
    assert finished.returncode == 2
    assert words in finished.stderr
    assert cluster[0].report("status")["peers"] == []


def test_naming_this_node_as_the_peer_is_no_pass(cluster):
    assert "this node" in Report(cluster[0].socket, "--peer", "0", code=0).text("peer", "warning")


def test_a_dead_peer_and_a_frozen_one_fail_in_time(cluster):
    Report(cluster[0].socket, "--peer", "1", code=0)
    cluster[1].freeze()
    report = Report(cluster[0].socket, "--peer", "1", "--timeout", "3", code=1)
    assert "did not answer within 3000 ms" in report.text("peer", "failed")
    cluster[1].thaw()
    for daemon in cluster[0], cluster[1]:
        assert eventually(lambda: held(daemon) == (0, [], []))

    cluster[1].kill()
    assert eventually(lambda: cluster[0].report("status")["peers"] == [])
    report = Report(cluster[0].socket, "--peer", "1", code=1)
    assert "cannot reach the daemon at 127.0.0.2" in report.text("peer", "failed")


def test_probes_are_limited(cluster):
    Report(cluster[0].socket, "--peer", "1", code=0)
    cluster[1].freeze()
    with contextlib.ExitStack() as stack:
        stack.callback(cluster[1].thaw)
        # Each stalls on the peer with one end. A probe within the node needs two.
        for stalled in range(1, 8):
            doctor = stack.enter_context(subprocess.Popen(
                [NPULINK, "doctor", "--peer", "1", "--timeout", "30",
                 "--socket", cluster[0].socket]))
            stack.callback(doctor.kill)
            assert eventually(lambda: [end["state"] for end in cluster[0].report("channels")]
                              == ["CONNECTING"] * stalled)
        assert "at once" in Report(cluster[0].socket, code=1).text("transfer", "failed")


def test_a_missing_a_foreign_and_a_stale_socket(tmp_path):
    assert "does not exist" in Report(tmp_path / "no", code=1).text("socket", "failed")
    (tmp_path / "file").touch()
    assert "not a socket" in Report(tmp_path / "file", code=1).text("socket", "failed")
    with Daemon() as daemon:
        daemon.kill()
        assert "stale" in Report(daemon.socket, code=1).text("socket", "failed")


def test_a_mount_of_the_one_socket_lacks_the_second(tmp_path):
    with Daemon() as daemon:
        (tmp_path / "s").symlink_to(daemon.socket)
        assert "whole folder" in Report(tmp_path / "s", code=1).text("socket", "failed")


def test_a_frozen_daemon():
    with Daemon() as daemon:
        daemon.freeze()
        report = Report(daemon.socket, "--timeout", "1", code=1)
        assert f"kill -CONT {daemon.pid}" in report.text("daemon", "failed")


@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("setpriv"),
                    reason="acting as another user takes root and setpriv")
def test_a_user_outside_the_group_is_told_so_and_one_inside_may_not_drain():
    def as_nobody(groups, *command):
        return run("setpriv", "--reuid=65534", "--regid=65534", groups, NPULINK, *command,
                   daemon=daemon)

    if run("setpriv", "--reuid=65534", NPULINK, "--version").returncode != 0:
        pytest.skip("another user cannot run the programs of this build folder")
    with Daemon() as daemon:
        for path in daemon.socket, daemon.socket + ".fd", Path(daemon.socket).parent:
            os.chown(path, 0, 4321)
        Path(daemon.socket).parent.chmod(0o750)
        outside = as_nobody("--clear-groups", "doctor", "--json")
        assert outside.returncode == 1
        assert "usermod -aG 4321" in outside.stdout
        assert as_nobody("--groups=4321", "doctor").returncode == 0
        refused = as_nobody("--groups=4321", "drain")
        assert (refused.returncode, "only root" in refused.stderr) == (1, True)
        assert daemon.report("status")["drain"]["stage"] == "SERVING"


def test_with_no_daemon_the_file_that_it_would_use_is_checked(tmp_path):
    def report(path):
        return Report(tmp_path / "no", "--settings", tmp_path / "settings.json", code=1,
                      RESOURCE_CONFIG_PATH=str(path))

    assert "1 node" in report(SOURCE / "config/examples/one_node.json").text("config", "ok")
    (tmp_path / "bad.json").write_text('{"cluster": 5}')
    assert "bad.json:1:" in report(tmp_path / "bad.json").text("config", "failed")
    os.mkfifo(tmp_path / "pipe")
    assert "not read" in report(tmp_path / "pipe").text("config", "warning")
    (tmp_path / "settings.json").write_text('{"config": "bad.json"}')
    assert "bad.json:1:" in report(tmp_path / "pipe").text("config", "failed")


def test_a_description_that_has_changed_has_warnings_or_is_gone(cluster):
    def warning():
        return Report(cluster[0].socket, code=0).text("config", "warning")

    cluster.config.write_text(json.dumps({"clustr": 1, **json.loads(cluster.config.read_text())}))
    assert "has changed" in warning()
    cluster[0].signal(signal.SIGHUP)
    assert eventually(lambda: "has 4 warnings" in warning())
    cluster.config.unlink()
    assert "No such file" in warning()


def test_nearly_out_of_descriptors():
    with Daemon() as daemon, contextlib.ExitStack() as connections:
        resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE, (300, 300))
        # Each connection takes three.
        for _ in range((280 - len(os.listdir(f"/proc/{daemon.pid}/fd"))) // 3):
            connections.enter_context(socket.socket(socket.AF_UNIX)).connect(daemon.socket)
        assert "of 300 in use" in Report(daemon.socket, code=0).text("descriptors", "warning")


def test_a_device_that_is_nearly_full(tmp_path):
    config = one_node(tmp_path, node_def=[{"node_type": "box", "item_type": "card"}],
                      item_def=[{"item_type": "card", "memory": "[HBM:1GB]"}])
    holder = "import acl; acl.rt.set_device(0); print(acl.rt.malloc(1000 << 20, 0)[1]); input()"
    with Daemon("--config", config) as daemon:
        Report(daemon.socket, code=0).text("memory", "ok")
        with subprocess.Popen([sys.executable, "-u", "-c", holder], stdin=subprocess.PIPE,
                              stdout=subprocess.PIPE,
                              env={**os.environ, "NPULINK_SOCKET": str(daemon.socket)}) as process:
            assert process.stdout and process.stdout.readline() == b"0\n"
            assert "device 0" in Report(daemon.socket, code=0).text("memory", "warning")


def test_a_quota_that_is_used_up(tmp_path):
    (tmp_path / "settings.json").write_text('{"quotas": {"sessions": 1}}')
    with (Daemon("--settings", tmp_path / "settings.json") as daemon,
          npulink.Endpoint(socket=daemon.socket)):
        assert "1 of 1 sessions" in Report(daemon.socket, code=0).text("quotas", "warning")


@pytest.mark.parametrize("strict", [False, True])
def test_roce_that_is_asked_for_and_absent(strict):
    with Cluster(*["--strict-roce"] * strict) as cluster:
        cluster.config.write_text(cluster.config.read_text().replace('"TCP"', '"RDMA"'))
        for daemon in cluster[0], cluster[1]:
            daemon.restart()
        report = Report(cluster[0].socket, "--peer", "1", code=int(strict))
        assert "RoCE cannot be used" in report.text("rdma", "failed" if strict else "warning")
        if strict:
            assert "--strict-roce" in report.text("peer", "failed")
        else:
            assert "node 1" in report.text("fall-backs", "warning")
            assert "over tcp" in report.text("peer", "ok")


def test_a_draining_node_is_a_warning_and_can_still_be_tried(cluster):
    assert run(NPULINK, "drain", daemon=cluster[0]).returncode == 0
    assert "--undo" in Report(cluster[0].socket, code=0).text("drain", "warning")
    Report(cluster[1].socket, "--peer", "0", code=0).text("peer", "ok")


def test_it_fits_a_terminal_and_a_path_stays_text(tmp_path):
    config = one_node(tmp_path).rename(tmp_path / ("\x1b[2J" + "long" * 30))
    with Daemon("--config", config) as daemon:
        config.unlink()
        screen, terminal = pty.openpty()
        fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
        subprocess.run([NPULINK, "doctor", "--socket", daemon.socket], stdout=terminal, check=True)
        os.close(terminal)
        shown = b""
        with contextlib.suppress(OSError), open(screen, "rb", buffering=0) as output:
            while more := output.read(4096):
                shown += more
    lines = shown.decode("ascii").split("\r\n")
    assert all(len(line) <= 80 and line.isprintable() for line in lines)
    assert lines[-2] == "Nothing failed; 1 warning."
