"""The daemon as a service, with this test in systemd's part. tests/guest has the real systemd."""

import contextlib
import ctypes
import fcntl
import grp
import os
import select
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import npulink
import pytest
from npulink_testing import BUILD, PATIENCE, Child, eventually, python, run

NPULINKD = BUILD / "bin/npulinkd"
NOBODY = 65534
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")


class Manager(contextlib.ExitStack):
    """Starts daemons as systemd does, and hears what they tell it."""

    def __init__(self):
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.folder.chmod(0o755)
        self.socket = str(self.folder / "run/npulink.sock")
        self._log = self.enter_context(open(self.folder / "log", "a"))
        self._notices = self.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        self._notices.bind(str(self.folder / "notify"))
        self._listeners = []

    def listen(self, suffix, kind):
        Path(self.socket).parent.mkdir(exist_ok=True)
        listener = self.enter_context(socket.socket(socket.AF_UNIX, kind))
        listener.bind(self.socket + suffix)
        listener.listen()
        self._listeners.append(listener)
        return listener

    def start(self, *flags, **environment):
        def hand_over():
            os.umask(0o077)
            os.environ.update(environment, NOTIFY_SOCKET=self._notices.getsockname())
            if self._listeners:
                os.environ.update(LISTEN_PID=str(os.getpid()), LISTEN_FDS=str(len(self._listeners)))
            copies = [fcntl.fcntl(each, fcntl.F_DUPFD_CLOEXEC, 100) for each in self._listeners]
            for number, copy in enumerate(copies, 3):
                os.dup2(copy, number)

        daemon = subprocess.Popen([NPULINKD, "--socket", self.socket, *flags], stderr=self._log,
                                  preexec_fn=hand_over, close_fds=False)
        self.callback(daemon.wait)
        self.callback(daemon.kill)
        return daemon

    def hear(self, timeout=PATIENCE):
        """The next notice, or None."""
        self._notices.settimeout(timeout)
        try:
            return self._notices.recv(4096).decode()
        except TimeoutError:
            return None

    def log(self):
        return Path(self._log.name).read_text()

    def log_stream(self):
        file = os.fstat(self._log.fileno())
        return f"{file.st_dev}:{file.st_ino}"


@pytest.fixture
def manager():
    with Manager() as made:
        yield made


@contextlib.contextmanager
def frozen_thread(daemon, name):
    """Stops the last thread of that name, as a debugger would, while the others run."""
    thread = max(int(task.name) for task in Path(f"/proc/{daemon.pid}/task").iterdir()
                 if (task / "comm").read_text() == name + "\n")
    seize, interrupt, detach, any_child = 0x4206, 0x4207, 17, 0x40000000
    ptrace = ctypes.CDLL(None).ptrace
    if ptrace(seize, thread, None, None) != 0:
        pytest.skip("this machine does not allow ptrace")
    try:
        ptrace(interrupt, thread, None, None)
        os.waitpid(thread, any_child)
        yield
    finally:
        ptrace(detach, thread, None, None)


def attach():
    npulink.Endpoint().close()


def attach_as_nobody(manager, groups):
    return python("-c", f"""
import npulink, os
os.setgroups({groups}); os.setgid({NOBODY}); os.setuid({NOBODY})
try:
    with npulink.Endpoint():
        print("attached")
except npulink.PermissionDeniedError as error:
    print(error)
""", daemon=manager).stdout


def test_each_phase_is_announced(manager):
    config = manager.folder / "config.json"
    config.write_text("""{"cluster": [{
        "cluster_nodes": [{"node_id": 4, "node_type": "host", "ipaddr": "none", "port": 2509,
                           "item_list": [{"item_id": 0, "device_id": 0}]}],
        "nodes_topology": {"type": "star", "protocol": "TCP", "topos": []}}]}""")
    daemon = manager.start("--config", config)
    ready = manager.hear()
    assert ready.startswith("READY=1\nSTATUS=") and ready.endswith(f"node 4 at {manager.socket}")
    assert run(BUILD / "bin/npulink", "status", daemon=manager).returncode == 0

    daemon.send_signal(signal.SIGHUP)
    assert manager.hear().startswith("RELOADING=1\n")
    assert manager.hear() == ready
    config.write_text("{")
    daemon.send_signal(signal.SIGHUP)
    assert manager.hear().startswith("RELOADING=1\n")
    assert manager.hear() == ready + ", with its old cluster description"

    daemon.terminate()
    assert manager.hear().startswith("STOPPING=1\n")
    assert daemon.wait(PATIENCE) == 0


def test_the_cause_of_a_failed_start_is_the_status_and_stays_text(manager):
    assert manager.start("--driver", "x\nREADY=1").wait(PATIENCE) == 2
    notice = manager.hear()
    assert notice.startswith("STATUS=") and "READY=1" in notice and "\n" not in notice


def test_only_the_journal_gets_priorities(manager):
    manager.start("--bad", JOURNAL_STREAM=manager.log_stream()).wait(PATIENCE)
    manager.start("--bad", JOURNAL_STREAM="1:1").wait(PATIENCE)
    manager.start(JOURNAL_STREAM=manager.log_stream())
    assert eventually(lambda: "\n<6>npulinkd " in manager.log())
    to_journal, to_file = manager.log().splitlines()[:2]
    assert to_journal.startswith("<3>error: there is no flag")
    assert to_file[0].isdigit() and to_file.endswith(to_journal[3:])


@pytest.mark.parametrize("thread, loop", [("control", "the control loop"), ("io", "I/O loop")])
def test_the_watchdog_starves_while_one_loop_is_stuck(manager, thread, loop):
    daemon = manager.start("--io-threads", "3", WATCHDOG_USEC="600000")
    assert [manager.hear() for _ in range(4)].count("WATCHDOG=1") == 3
    with frozen_thread(daemon, thread):
        assert eventually(lambda: manager.hear(timeout=1) is None)
        assert eventually(lambda: f"no answer from {loop}" in manager.log())
        assert manager.hear(timeout=0.5) is None
    assert manager.hear() == "WATCHDOG=1"


def test_a_watched_daemon_is_quiet(manager):
    daemon = manager.start(WATCHDOG_USEC="6000000")
    assert [manager.hear() for _ in range(3)].count("WATCHDOG=1") == 2

    def busy_seconds():
        return sum(int((task / "schedstat").read_text().split()[0])
                   for task in Path(f"/proc/{daemon.pid}/task").iterdir()) / 1e9

    def is_quiet():
        before, start = busy_seconds(), time.monotonic()
        assert [manager.hear(), manager.hear()] == ["WATCHDOG=1"] * 2
        return busy_seconds() - before < 0.001 * (time.monotonic() - start)

    assert eventually(is_quiet)


def test_a_client_that_comes_between_two_daemons_waits_for_the_next(manager):
    manager.listen("", socket.SOCK_STREAM)
    descriptors = manager.listen(".fd", socket.SOCK_SEQPACKET)
    for ending in (signal.SIGTERM, signal.SIGKILL, signal.SIGTERM):
        with Child(manager) as client:
            client.start(attach)
            assert select.select([descriptors], [], [], PATIENCE)[0]
            daemon = manager.start()
            client.result()
        daemon.send_signal(ending)
        daemon.wait(PATIENCE)


def test_passed_sockets_must_agree_with_the_settings(manager):
    def refusal(*flags):
        assert manager.start(*flags).wait(PATIENCE) == 2
        return manager.hear()

    manager.listen("", socket.SOCK_STREAM)
    assert "the number of sockets passed is 1" in refusal()
    manager.listen(".fd", socket.SOCK_SEQPACKET)
    other = manager.folder / "other"
    assert f"lacks ListenSequentialPacket={other}.fd" in refusal("--socket", other)
    assert "SocketGroup=" in refusal("--socket-group", str(os.getegid() + 1))


@needs_root
def test_the_sockets_group_decides_who_may_attach(manager):
    group = grp.getgrnam("users")
    manager.start("--socket-group", "users")
    assert manager.hear().startswith("READY=1")
    assert attach_as_nobody(manager, [group.gr_gid]) == "attached\n"
    assert "only members of the group users may use it" in attach_as_nobody(manager, [])
    manager.folder.chmod(0o700)
    assert "may not enter a folder" in attach_as_nobody(manager, [group.gr_gid])


@needs_root
def test_nobody_is_told_to_join_roots_group(manager):
    manager.start()
    assert manager.hear().startswith("READY=1")
    refusal = attach_as_nobody(manager, [])
    assert "--socket-group" in refusal and "usermod" not in refusal


@pytest.mark.parametrize("group", ["no-such-group", "-1", "4294967295"])
def test_an_unknown_group_is_refused(manager, group):
    assert manager.start("--socket-group", group).wait(PATIENCE) == 2
    assert "takes the name of a group" in manager.log()


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_the_installed_units_fit_their_prefix(tmp_path):
    prefix = tmp_path / "100% a prefix"
    installed = run("cmake", "--install", BUILD, "--component", "Unspecified", "--prefix", prefix)
    assert installed.returncode == 0 and "/etc/" not in installed.stdout, installed
    unit = prefix / "lib/systemd/system/npulinkd.service"
    verify = ("systemd-analyze", "verify", "--man=no", "--recursive-errors=no", unit)
    assert run(*verify).returncode == 0
    (prefix / "bin/npulinkd").unlink()
    assert f"{prefix}/bin/npulinkd is not executable" in run(*verify).stderr
