"""A real etcd on loopback, and daemons that find each other through it."""

import base64
import contextlib
import http.client
import json
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import npulink
import numpy as np
import pytest
from npulink_testing import PATIENCE, Daemon, eventually

BLOCKS = 4


def _encoded(text):
    return base64.b64encode(text if isinstance(text, bytes) else text.encode()).decode()


def record(node, ip, **fields):
    """A node's record, as someone would write it by hand."""
    return json.dumps({"cluster": [{
        "cluster_nodes": [{"node_id": node, "node_type": "host", "ipaddr": ip, "port": 2509,
                           "item_list": [{"item_id": 0, "device_id": 0}], **fields}],
        "nodes_topology": {"type": "star", "protocol": "TCP", "topos": []}}]})


class Fleet(contextlib.ExitStack):
    """Owns one etcd, which is not started yet, and the daemons and endpoints made through it."""

    def __init__(self):
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.etcd = None
        self.callback(self.kill_etcd)
        self._port, self._peer_port = self.port(), self.port()
        self.url = f"http://127.0.0.1:{self._port}"

    def port(self, ip="127.0.0.1"):
        """While it is bound, the kernel gives the port to nobody else."""
        holder = self.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((ip, 0))
        return holder.getsockname()[1]

    def start_etcd(self, *flags, also_at=None):
        urls = ",".join(filter(None, [self.url, also_at]))
        peer = f"http://127.0.0.1:{self._peer_port}"
        with open(self.folder / "etcd.log", "a") as log:
            self.etcd = subprocess.Popen(
                ["etcd", "--data-dir", self.folder / "data", "--listen-client-urls", urls,
                 "--advertise-client-urls", urls, "--listen-peer-urls", peer,
                 "--initial-advertise-peer-urls", peer, "--initial-cluster", f"default={peer}",
                 "--heartbeat-interval", "50", "--election-timeout", "250", *flags],
                stdout=log, stderr=log)
        assert eventually(self._answers), (self.folder / "etcd.log").read_text()

    def kill_etcd(self, *, lose_data=False):
        if self.etcd:
            self.etcd.kill()
            self.etcd.wait()
        if lose_data:
            shutil.rmtree(self.folder / "data")

    def call(self, path, **request):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self._port,
                                                           PATIENCE)) as connection:
            connection.request("POST", f"/v3/{path}", json.dumps(request))
            response = connection.getresponse()
            body = response.read()
        if response.status != 200:
            raise ConnectionError(body)
        return json.loads(body)

    def put(self, key, value):
        """Returns the revision."""
        return self.call("kv/put", key=_encoded(key), value=_encoded(value))["header"]["revision"]

    def delete(self, key):
        self.call("kv/deleterange", key=_encoded(key))

    def entries(self):
        """The value and the lease of each key."""
        found = self.call("kv/range", key=_encoded("/"), range_end=_encoded("0")).get("kvs", [])
        return {base64.b64decode(entry["key"]).decode():
                (base64.b64decode(entry.get("value", "")).decode(), entry.get("lease"))
                for entry in found}

    def daemon(self, node, *flags, ip=None, lease=60, url=None):
        """The lease is long unless a test is to see it end."""
        ip = ip or f"127.0.0.{node + 1}"
        own = () if "--config" in flags else ("--address", f"{ip}:{self.port(ip)}")
        return self.enter_context(Daemon(
            "--etcd", url or self.url, "--etcd-lease", str(lease), "--node-id", str(node), *own,
            *flags, ip=ip))

    def party(self, daemon, cluster_id, port=7000):
        return self.enter_context(Party(daemon, cluster_id, port))

    def _answers(self):
        assert self.etcd and self.etcd.poll() is None, (self.folder / "etcd.log").read_text()
        try:
            self.call("kv/range", key=_encoded("/"))
        except (OSError, http.client.HTTPException):
            return False
        return True


class Party(npulink.Endpoint):
    """Its cache 1 holds bytes that follow from its cluster id. Without a port it has no name."""

    def __init__(self, daemon, cluster_id, port=7000):
        super().__init__(f"{daemon.ip}:{port}" if port else "", cluster_id=cluster_id,
                         socket=daemon.socket)
        self.register(self._bytes_of(cluster_id), id=1)
        self._received = np.zeros_like(self._bytes_of(0))
        self._cache = self.register(self._received, id=2)

    def gets_bytes_of(self, cluster_id):
        self._received[:] = 0
        self.pull(cluster_id, 1, range(BLOCKS), self._cache, range(BLOCKS)).wait()
        return (self._received == self._bytes_of(cluster_id)).all()

    def reaches(self, cluster_id):
        peer = self.link(cluster_id=cluster_id)
        return peer.cluster_id == cluster_id and self.gets_bytes_of(cluster_id)

    @staticmethod
    def _bytes_of(cluster_id):
        return np.random.default_rng(cluster_id).integers(1, 256, (BLOCKS, 20_000), np.uint8)


def discovery(daemon):
    return daemon.report("status")["discovery"]


def stands(daemon, state):
    return eventually(lambda: discovery(daemon)["state"] == state)


def known(daemon):
    return [node["node_id"] for node in discovery(daemon)["nodes"]]


def comes_to_know(daemon, nodes):
    return eventually(lambda: known(daemon) == list(nodes))


@pytest.fixture(name="cold_fleet")
def cold_fleet_fixture():
    if not shutil.which("etcd"):
        pytest.skip("etcd is missing; deploy/install-packages test installs it")
    with Fleet() as fleet:
        yield fleet


@pytest.fixture(name="fleet")
def fleet_fixture(cold_fleet):
    cold_fleet.start_etcd()
    return cold_fleet
