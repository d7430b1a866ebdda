"""The cluster key: its file, whom it admits, and changing it under live links."""

import codecs
import hashlib
import os
import shutil
import signal
import socket
import stat
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from npulink_testing import BUILD, PATIENCE, Daemon, eventually, run
from trust_rig import (  # noqa: F401
    Link, call, hello, logged_fixture, peers, protoc, refusal_of, reload, site_fixture)

DAEMON = BUILD / "bin/npulinkd"
OLD, NEW = "0123456789abcdef" * 4, "fedcba9876543210" * 4


def key_file(path, *keys):
    path.write_text("".join(key + "\n" for key in keys))
    path.chmod(0o600)
    return "--cluster-key", path


def key_ids(daemon):
    return daemon.report("status")["node"]["cluster_key_ids"]


@pytest.mark.parametrize("variables, place", [
    ({"XDG_CONFIG_HOME": "{}/settings", "HOME": "{}"}, "settings/npulink/cluster.key"),
    ({"XDG_CONFIG_HOME": "", "HOME": "{}"}, ".config/npulink/cluster.key")])
def test_daemons_of_one_user_make_one_private_key_and_need_no_step(site, tmp_path, monkeypatch,
                                                                   variables, place):
    for name, value in variables.items():
        monkeypatch.setenv(name, value.format(tmp_path))
    path = tmp_path / place
    assert run(DAEMON, *site.flags(0), "--check").returncode == 0 and not path.exists()

    with ThreadPoolExecutor(3) as pool:
        daemons = list(pool.map(site.start, range(3)))
    assert stat.S_IMODE(path.stat().st_mode) == 0o600 and os.listdir(path.parent) == [path.name]
    assert Link(site, daemons[0], daemons[1]).open().carries()
    assert Link(site, daemons[2], daemons[0]).open().carries()
    shown = run(BUILD / "bin/npulink", "status", daemon=daemons[0]).stdout
    assert str(path) in "".join(shown.split()) and path.read_text().strip() not in shown

    before = path.read_text()
    daemons[1].restart()
    assert path.read_text() == before


def test_only_a_daemon_on_no_network_runs_without_a_key_file(site, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "file"))
    with Daemon() as alone:
        reload(alone)
    refused = run(DAEMON, *site.flags(0), "--socket", tmp_path / "socket")
    assert refused.returncode == 2 and "cannot make the cluster key" in refused.stderr


def test_a_key_that_was_named_is_made_only_on_request(site, tmp_path):
    flags = (*site.flags(0), "--cluster-key", tmp_path / "new/cluster.key")
    refused = run(DAEMON, *flags, "--socket", tmp_path / "socket")
    assert refused.returncode == 2 and "--make-key" in refused.stderr
    keys = set()
    for _ in range(2):
        assert run(DAEMON, *flags, "--make-key").returncode == 0
        keys.add(flags[-1].read_text())
    assert len(keys) == 1 and run(DAEMON, *flags, "--check").returncode == 0


def test_an_unfit_key_file_is_refused_with_its_cause(site, tmp_path):
    path = tmp_path / "cluster.key"
    for text, mode, cause in [
            (OLD, 0o640, "chmod 600"), (OLD, 0o604, "chmod 600"), (OLD, 0o620, "chmod 600"),
            ("# later\n", 0o600, "holds no cluster key"),
            (f"{OLD}\n{NEW[:-1]}", 0o600, "cluster.key:2: a cluster key is 64 hexadecimal"),
            ("correct horse".ljust(64, "x"), 0o600, "cluster.key:1: "),
            (OLD * 2000, 0o600, "at most 65536 bytes")]:
        path.write_text(text)
        path.chmod(mode)
        refused = run(DAEMON, "--cluster-key", path, "--socket", tmp_path / "socket")
        assert refused.returncode == 2 and cause in refused.stderr
        assert NEW[:16] not in refused.stderr
    os.mkfifo(tmp_path / "pipe", 0o600)
    assert "not a regular file" in run(DAEMON, "--cluster-key", tmp_path / "pipe").stderr


def test_a_key_is_the_same_however_an_editor_saved_it(tmp_path):
    flags = key_file(tmp_path / "cluster.key", OLD)
    expected = f"the cluster key is {hashlib.sha256(bytes.fromhex(OLD)).hexdigest()[:16]},"
    for saved in (OLD.upper().encode(), codecs.BOM_UTF8 + f"{OLD}\r\n".encode(),
                  f"\r\n{OLD} \r\n".encode("utf-16"), f"# ours\r\t{OLD}\u00a0# new\r".encode()):
        flags[1].write_bytes(saved)
        assert expected in run(DAEMON, *flags, "--check").stderr


def test_a_daemon_with_another_key_gets_nothing_and_both_ends_say_what_to_copy(site, tmp_path,
                                                                               logged):
    ours, theirs = tmp_path / "ours.key", tmp_path / "theirs.key"
    zero, one = (site.start(node, *key_file(ours, OLD)) for node in (0, 1))
    stranger = site.start(2, *key_file(theirs, NEW))
    link, refused = Link(site, zero, one).open(), Link(site, stranger, one, port=7001)
    assert f"copy {theirs} from this node" in refused.refusal()
    assert eventually(lambda: "refused a call from 127.0.0.3: it has another cluster key than "
                              f"this node; if it belongs to this cluster, copy {ours}" in logged())
    assert f"copy {ours} from this node" in Link(site, one, stranger).refusal()
    assert peers(one) == [(0, True)] and link.carries()

    shutil.copy(ours, theirs)
    reload(stranger)
    assert refused.open().carries()


def test_a_caller_with_no_key_gets_nothing(site, logged):
    daemon = site.start(1)
    refusal_of(site.address(1), hello(0, site.address(0)))
    assert eventually(lambda: "does not speak TLS" in logged())
    refusal_of(site.address(1), hello(0, site.address(0)), site.shown(0))
    assert eventually(lambda: "offers no cluster key" in logged())
    assert peers(daemon) == []


def test_daemons_with_a_key_and_with_certificates_say_how_they_differ(site, logged):
    with_key, certified = site.start(0), site.start(1, "--tls-dir", site.tls(1))
    assert "it has certificates, and this node" in Link(site, with_key, certified).refusal()
    assert "it has a cluster key, and this node" in Link(site, certified, with_key).refusal()
    assert eventually(lambda: "from 127.0.0.1: it has a cluster key" in logged())
    assert peers(with_key) == peers(certified) == []


def tunnel(site, daemon, key):
    """An address that leads to node 1 once, through the openssl command, from 127.0.0.1."""
    listener = site.enter_context(socket.create_server(("127.0.0.1", 0)))
    listener.settimeout(PATIENCE)
    command = ["openssl", "s_client", "-quiet", "-no_ign_eof", "-nocommands", "-alpn", "h2",
               "-connect", site.address(1), "-psk", key, "-psk_identity", key_ids(daemon)[0]]

    def carry():
        with listener.accept()[0] as connection:
            subprocess.run(command, stdin=connection, stdout=connection, timeout=PATIENCE)

    carrier = threading.Thread(target=carry)
    carrier.start()
    site.callback(carrier.join)
    return f"127.0.0.1:{listener.getsockname()[1]}"


def test_the_key_is_a_pre_shared_key_of_tls_and_lets_no_node_pass_for_another(site, tmp_path):
    daemon = site.start(1, *key_file(tmp_path / "cluster.key", OLD))
    with call(tunnel(site, daemon, OLD), hello(0, site.address(0))) as (frames, _):
        assert b"hello" in protoc("decode", next(frames))
    assert "to be node 2" in refusal_of(tunnel(site, daemon, OLD), hello(2, site.address(2)))
    # A key's id is no secret.
    refusal_of(tunnel(site, daemon, NEW), hello(0, site.address(0)))
    assert eventually(lambda: peers(daemon) == [])


def test_the_key_changes_node_by_node_with_no_outage_and_the_old_one_stops_working(site, tmp_path,
                                                                                   logged):
    paths = [tmp_path / f"{node}.key" for node in range(3)]
    daemons = [site.start(node, *key_file(paths[node], OLD)) for node in range(3)]
    zero, one, left_behind = daemons
    link, doomed = Link(site, zero, one).open(), Link(site, left_behind, one, port=7001).open()
    for keys in (OLD, NEW), (NEW, OLD), (NEW,):
        for node in 0, 1:
            key_file(paths[node], *keys)
            reload(daemons[node])
            assert eventually(lambda: len(key_ids(daemons[node])) == len(keys))
            assert link.carries()
        if len(keys) == 2:
            assert "under way" in run(BUILD / "bin/npulink", "doctor", daemon=one).stdout
            assert doomed.carries()

    assert eventually(lambda: peers(one) == [(0, True)])
    assert f"is no longer in {paths[1]}" in logged()
    assert link.carries() and logged().count("met node 0") == 1
    zero.restart()
    assert Link(site, zero, one, port=7002).open().carries()


def test_a_bad_key_file_at_a_reload_leaves_the_old_key_in_force(site, logged, monkeypatch,
                                                                tmp_path):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    zero, one = site.start(0), site.start(1)
    Path(one.report("status")["node"]["cluster_key_file"]).unlink()
    one.signal(signal.SIGHUP)
    assert eventually(lambda: "old credentials stay in force" in logged())
    assert Link(site, zero, one).open().carries()
