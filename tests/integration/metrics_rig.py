"""Daemons that serve metrics, and what Prometheus makes of those."""

import contextlib
import json
import re
import socket
import tempfile
import time
import urllib.request

import npulink
import pytest
from npulink_testing import PATIENCE, SOURCE, Cluster, captured_log, run
from python_rig import NAME, Pair

ALERTS = SOURCE / "deploy/prometheus/alerts.yml"
HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def get(address, path):
    with HTTP.open(f"http://{address}{path}", timeout=PATIENCE) as response:
        return response.read().decode("ascii")


def total(address, name, **labels):
    """The sum of the samples that have these labels, or None."""
    samples = re.findall(rf"^npulink_{name}({{.*}})? (\S+)$", get(address, "/metrics"), re.M)
    values = [float(value) for text, value in samples
              if all(f'{label}="{wanted}"' in text for label, wanted in labels.items())]
    return sum(values) if values else None


@pytest.fixture(name="free_address")
def free_address_fixture():
    with contextlib.ExitStack() as stack:
        def reserve():
            held = stack.enter_context(socket.socket())
            held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            held.bind(("127.0.0.1", 0))
            return f"127.0.0.1:{held.getsockname()[1]}"
        yield reserve


@contextlib.contextmanager
def two_nodes(free_address, *flags):
    """Each daemon has its address in `metrics`. capfd has their logs if the test starts them."""
    addresses = [free_address(), free_address()]
    with Cluster(*flags, node_flags=lambda node: ("--metrics", addresses[node])) as cluster:
        cluster[0].metrics, cluster[1].metrics = addresses
        yield cluster


@pytest.fixture(name="nodes")
def nodes_fixture(free_address):
    with two_nodes(free_address) as nodes:
        yield nodes


@contextlib.contextmanager
def linked(nodes):
    with (npulink.Endpoint(NAME, socket=nodes[0].socket) as prefill,
          npulink.Endpoint(socket=nodes[1].socket) as decode):
        yield Pair(nodes, prefill, decode)


def logged(pattern):
    return re.findall(pattern, captured_log())


def scrape(address):
    """The samples by their names and labels, with `up` as Prometheus would set it."""
    try:
        with HTTP.open(f"http://{address}/metrics", timeout=4) as response:
            page = response.read().decode("ascii")
    except OSError:
        return {("up", ""): 0}
    # The clock of promtool's tests starts at 0.
    return {("up", ""): 1} | {
        (name, labels): float(value) - (time.time() if "timestamp" in name else 0)
        for name, labels, value in re.findall(r"^(\w+)(?:{(.*)})? (\S+)$", page, re.M)}


def check_alerts(expected, now, before=None):
    """Just these of the shipped alerts fire if all stays as it is now for 35 minutes. Counters go
    on rising as they did since `before`."""
    def values(key, value):
        rise = value - (before or now).get(key, 0) if key[0].endswith("_total") else 0
        return f"{value:f}+{rise:f}x140"

    with tempfile.NamedTemporaryFile("w") as file:
        json.dump({"rule_files": [str(ALERTS)], "evaluation_interval": "15s", "tests": [{
            "interval": "15s",
            "input_series": [{"series": f'{name}{{job="npulink",instance="a",{labels}}}',
                              "values": values((name, labels), value)}
                             for (name, labels), value in now.items()],
            "promql_expr_test": [{
                "expr": 'group by (alertname) (ALERTS{alertstate="firing"})', "eval_time": "35m",
                "exp_samples": [{"labels": f'{{alertname="Npulink{name}"}}', "value": 1}
                                for name in expected]}]}]}, file)
        file.flush()
        verdict = run("promtool", "test", "rules", file.name)
    assert verdict.returncode == 0, verdict.stdout + verdict.stderr
