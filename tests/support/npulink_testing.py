"""Real daemons and client processes for tests in Python. ctest names the build in NPULINK_BUILD.

Daemon, Cluster and Child are context managers. Leaving one fails the test if its process had
crashed or does not end cleanly. Their output is the test's, which pytest shows on a failure.
"""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import traceback
from multiprocessing.connection import Connection, Pipe
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ["NPULINK_BUILD"])
# The tests' daemons share a cluster key there, and leave the user's own alone.
os.environ["XDG_CONFIG_HOME"] = str(BUILD / "tests/config")
# Seconds to wait for what must happen.
PATIENCE = 30
# For daemons whose peers a test freezes, or a loaded machine holds up.
PATIENT = ("--peer-timeout", "60000")


def captured_log():
    """Needs capfd, whose readouterr() would lose a line that is written meanwhile."""
    return os.pread(2, os.fstat(2).st_size, 0).decode()


def eventually(condition, timeout=PATIENCE):
    """Whether the condition comes true in time."""
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True


def run(*command, daemon=None, timeout=PATIENCE, **environment):
    """Runs a program to its end, attached to the daemon, and captures its output as text."""
    return subprocess.run(command, env=_environment(daemon, environment), capture_output=True,
                          text=True, timeout=timeout)


def python(*arguments, **options):
    """run() for this interpreter: python(script, daemon=d) or python("-c", text, daemon=d)."""
    return run(sys.executable, *arguments, **options)


def _environment(daemon, additions):
    return {**os.environ, **({"NPULINK_SOCKET": daemon.socket} if daemon else {}), **additions}


class _Process:
    _popen: subprocess.Popen
    _killed = False

    @property
    def pid(self):
        return self._popen.pid

    def signal(self, number):
        self._popen.send_signal(number)

    def freeze(self):
        self.signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.pid, os.WSTOPPED)

    def thaw(self):
        self.signal(signal.SIGCONT)

    def kill(self):
        assert self._killed or self._popen.poll() is None, "the process had crashed"
        self._killed = True
        self._popen.kill()
        self._popen.wait()

    def _expect_clean_end(self):
        self.thaw()
        try:
            code = self._popen.wait(PATIENCE)
        finally:
            self._popen.kill()
        assert self._killed or code == 0, f"process {self.pid} ended with code {code}"

    def close(self):
        raise NotImplementedError

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


class Daemon(_Process):
    """npulinkd on a socket of its own. With no flags it is one node with eight devices."""

    def __init__(self, *flags, ip="127.0.0.1", programs=BUILD / "bin"):
        self.ip = ip
        self._folder = tempfile.TemporaryDirectory()
        self.socket = f"{self._folder.name}/npulink.sock"
        self._programs = programs
        self.flags = flags
        self._start()

    def report(self, name):
        """What `npulink NAME --json` says: "status", "links", "channels" or "streams"."""
        finished = run(self._programs / "npulink", name, "--json", daemon=self)
        assert finished.returncode == 0, finished.stderr
        return json.loads(finished.stdout)

    def restart(self):
        """Kills it if it is running, and starts it again with the same flags and socket."""
        self.kill()
        self._start()

    def close(self):
        with self._folder:
            self.signal(signal.SIGTERM)
            self._expect_clean_end()

    def _start(self):
        self._killed = False
        self._popen = subprocess.Popen(
            [self._programs / "npulinkd", "--socket", self.socket, *self.flags])
        if not eventually(self._is_serving):
            self.kill()
            raise TimeoutError("the daemon does not answer")

    def _is_serving(self):
        assert self._popen.poll() is None, "the daemon ended at start"
        return run(self._programs / "npulink", "status", daemon=self).returncode == 0


class Cluster(contextlib.ExitStack):
    """A Daemon for each node, joined by TCP on loopback: cluster[N].ip is 127.0.0.(N+1)."""

    def __init__(self, *flags, nodes=2, devices=8, io_threads=2, programs=BUILD / "bin",
                 node_flags=lambda node: ()):
        super().__init__()
        if io_threads:
            flags = ("--io-threads", str(io_threads), *flags)
        try:
            self.config = Path(self.enter_context(tempfile.TemporaryDirectory()), "config.json")
            described = [self._describe_node(node, devices) for node in range(nodes)]
            self.config.write_text(json.dumps({"cluster": [{
                "cluster_nodes": described,
                "nodes_topology": {"type": "star", "protocol": "TCP", "topos": []}}]}))
            self._daemons = [
                self.enter_context(Daemon("--config", self.config, "--node-id", str(node),
                                          *PATIENT, *flags, *node_flags(node),
                                          ip=described[node]["ipaddr"], programs=programs))
                for node in range(nodes)]
        except BaseException:
            self.close()
            raise

    def __getitem__(self, node):
        return self._daemons[node]

    def _describe_node(self, node, devices):
        ip = f"127.0.0.{node + 1}"
        # While it is bound, the kernel gives the port to nobody else.
        control = self.enter_context(socket.socket())
        control.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        control.bind((ip, 0))
        return {"node_id": node, "node_type": "host", "ipaddr": ip,
                "port": control.getsockname()[1],
                "item_list": [{"item_id": item, "device_id": item} for item in range(devices)]}


class Child(_Process):
    """A new interpreter, attached to the daemon, that calls functions for the test.

    Functions, arguments, results and exceptions are pickled, so a function must stand at the top
    level of its module. The module's globals last from one call to the next. A launcher is the
    start of a command that runs the interpreter.
    """

    def __init__(self, daemon, launcher=(), **environment):
        self._pipe, theirs = Pipe()
        with theirs:
            self._popen = subprocess.Popen(
                [*launcher, sys.executable, __file__, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                env=_environment(daemon, {"PYTHONPATH": os.pathsep.join(sys.path), **environment}))

    def call(self, function, *arguments, **keywords):
        """Returns what the function returns there, or raises what it raises."""
        self.start(function, *arguments, **keywords)
        return self.result()

    def start(self, function, *arguments, **keywords):
        """Queues a call, and does not wait."""
        self._pipe.send((function, arguments, keywords))

    def has_result(self, timeout=0):
        return self._pipe.poll(timeout)

    def result(self, timeout=PATIENCE):
        """The outcome of the oldest call that was started."""
        assert self.has_result(timeout), f"process {self.pid} does not answer"
        value, trace = self._pipe.recv()
        if trace:
            raise value from RuntimeError(f"in process {self.pid}:\n{trace}")
        return value

    def close(self):
        self._pipe.close()
        self._expect_clean_end()


def _serve_calls(pipe):
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            function, arguments, keywords = pipe.recv()
            try:
                outcome = function(*arguments, **keywords), ""
            except BaseException as error:
                outcome = error, traceback.format_exc()
            pipe.send(outcome)


if __name__ == "__main__":
    _serve_calls(Connection(int(sys.argv[1])))
