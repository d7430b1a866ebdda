"""npulink top in a terminal, and odd names in every report."""

import contextlib
import json
import os
import re
import select
import signal
import subprocess
import sys
import termios
import tty

import npulink
import pytest
from npulink_testing import BUILD, PATIENCE, eventually, run
from python_rig import NAME, cluster_fixture, pair_fixture  # noqa: F401

NPULINK = BUILD / "bin/npulink"
ODD = b'odd"\\\n\x1b[2J\xff\xe2\x80\xae'


class Top:
    """npulink top in a pseudo-terminal of its own."""

    def __init__(self, daemon, rows, columns=80):
        self.keyboard, self.terminal = os.openpty()
        termios.tcsetwinsize(self.terminal, (rows, columns))
        self.modes = termios.tcgetattr(self.terminal)
        self.output = ""
        self.process = subprocess.Popen(
            ["setsid", "--ctty", NPULINK, "top", "--socket", daemon.socket],
            env={**os.environ, "TERM": "xterm"},
            stdin=self.terminal, stdout=self.terminal, stderr=self.terminal)

    def read(self):
        while select.select([self.keyboard], [], [], 0.05)[0]:
            self.output += os.read(self.keyboard, 1 << 16).decode()
        return self.output

    def screen(self):
        return re.split(r"\x1b\[\d+;1H\x1b\[K", self.read().split("\x1b[1;1H\x1b[K")[-1])

    def shows(self, words):
        return eventually(lambda: words in "\n".join(self.screen()))

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self.keyboard)
        os.close(self.terminal)


@pytest.mark.parametrize("end", [b"q", b"\x03", signal.SIGTERM])
def test_top_leaves_the_terminal_as_it_was(pair, end):
    with contextlib.closing(Top(pair.cluster[1], rows=24)) as top:
        assert top.shows(NAME)
        assert not termios.tcgetattr(top.terminal)[tty.LFLAG] & termios.ECHO
        if isinstance(end, bytes):
            os.write(top.keyboard, end)
        else:
            top.process.send_signal(end)
        assert top.process.wait(PATIENCE) == 0
        assert termios.tcgetattr(top.terminal) == top.modes
        assert top.read().endswith("\x1b[?25h\x1b[?1049l")


def test_top_fits_the_terminal_and_counts_what_it_leaves_out(pair):
    with pytest.raises(npulink.InvalidArgumentError):
        pair.pull([99, 1]).wait()
    with pair.frozen_prefill_node(), contextlib.closing(Top(pair.cluster[1], rows=20)) as top:
        pulls = [pair.pull(timeout=100) for _ in range(120)]
        assert top.shows("120 in flight")
        lines = top.screen()
        assert len(lines) == 20 and max(map(len, lines)) <= 80
        listed = [line for line in lines if re.match(r"[0-9a-f]{12} .* in ", line)]
        assert f"and {120 - len(listed)} more" in lines
        assert any(line.startswith("FAILED") for line in lines)
        termios.tcsetwinsize(top.terminal, (5, 30))
        assert eventually(lambda: len(top.screen()) == 5 and max(map(len, top.screen())) <= 30)
    for pull in pulls:
        pull.wait()


def test_top_says_that_its_daemon_is_silent_and_goes_on(pair):
    with contextlib.closing(Top(pair.cluster[0], rows=24)) as top:
        assert top.shows("ready")
        with pair.frozen_prefill_node():
            assert top.shows("overloaded")
        assert top.shows("ready")


def test_snapshots_have_the_rate_of_each_link(pair):
    command = [NPULINK, "top", "--json", "--socket", pair.cluster[1].socket]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as top:
        while top.poll() is None:
            pair.pull().wait()
        view = json.loads(top.communicate()[0])
    (link,) = view["links"]
    assert 0 < link["received_per_second"] * view["seconds"] <= link["channel"]["bytes_received"]
    assert link["sent_per_second"] == 0 and view["per_second"]["done"] > 0
    plain = run(NPULINK, "top", "--count", "2", daemon=pair.cluster[1]).stdout
    assert plain.count(NAME) == 2 and "\x1b" not in plain
    assert run(NPULINK, "top", "--interval", "0", daemon=pair.cluster[1]).returncode == 2


def test_odd_names_stay_text(cluster):
    script = ("import acl, sys; acl.init(); acl.rt.set_device(0); acl.rt.create_stream()\n"
              f"import npulink; endpoint = npulink.Endpoint(); endpoint.link('{NAME}')\n"
              "print(flush=True); sys.stdin.read()")
    environment = {**os.environ, "NPULINK_SOCKET": cluster[1].socket, "PYTHONHOME": sys.prefix}
    with (npulink.Endpoint(NAME, socket=cluster[0].socket),
          subprocess.Popen([ODD, "-c", script], executable=sys.executable, env=environment,
                           stdin=subprocess.PIPE, stdout=subprocess.PIPE) as program):
        assert program.stdout and program.stdout.readline()
        for report in "top", "status", "streams", "links", "channels":
            text = run(NPULINK, report, daemon=cluster[1], LC_ALL="C.UTF-8").stdout
            assert re.fullmatch(r"([ -~]{0,80}\n)+", text)
            assert "odd" in text or report in ("links", "channels")
            assert cluster[1].report(report)


@pytest.mark.skipif(os.geteuid() != 0, reason="acting as another user needs root")
def test_another_user_sees_none_of_the_transfers(pair):
    daemon = pair.cluster[1]
    with pair.frozen_prefill_node():
        pull = pair.pull(timeout=100)
        with pytest.raises(npulink.ExpiredError):
            pair.pull([3], [3], timeout=.1).wait()
        own = daemon.report("top")
        # The capability lets it reach the build folder, wherever that is.
        other = run("setpriv", "--reuid=65534", "--inh-caps=+dac_read_search",
                    "--ambient-caps=+dac_read_search", NPULINK, "top", "--json", daemon=daemon)
    pull.wait()
    assert own["transfers"] and own["failures"] and own["totals"]["failed"]
    seen = json.loads(other.stdout)
    assert not (seen["transfers"] or seen["failures"] or seen["links"] or seen["remaining"])
    assert not any(seen["totals"].values())
