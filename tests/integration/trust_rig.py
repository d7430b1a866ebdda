"""What the tests of trust between daemons share."""

import contextlib
import json
import queue
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import grpc  # type: ignore[import]
import npulink
import numpy as np
import pytest
from npulink_testing import BUILD, PATIENCE, PATIENT, SOURCE, Daemon, captured_log, eventually, run
from python_rig import LAYOUT, random_tensors


def certs(*arguments):
    return run(BUILD / "bin/npulink", "certs", *arguments)


def issue(node, first, last):
    """Another certificate for the node of that folder, from the same CA, with other dates. Each
    is a year, or all of YYYYMMDDHHMMSS."""
    work = Path(tempfile.mkdtemp(dir=node.parent))
    (work / "index").touch()
    (work / "settings").write_text(
        f"[ca]\ndefault_ca=own\n[own]\ndatabase={work}/index\nnew_certs_dir={work}\n"
        "rand_serial=yes\ndefault_md=sha256\ncopy_extensions=copy\npolicy=any\n"
        "[any]\ncommonName=supplied\n")
    for command in (
            ("req", "-new", "-key", node / "key.pem", "-subj", "/CN=node", "-addext",
             f"subjectAltName=IP:{node.name}", "-out", work / "request"),
            ("ca", "-batch", "-config", work / "settings", "-cert", node.parent / "ca.pem",
             "-keyfile", node.parent / "ca.key", "-in", work / "request", "-out", work / "cert.pem",
             "-startdate", f"{first}0101000000"[:14] + "Z",
             "-enddate", f"{last}0101000000"[:14] + "Z")):
        finished = run("openssl", *command)
        assert finished.returncode == 0, finished.stderr
    return work / "cert.pem"


class Site(contextlib.ExitStack):
    """Three nodes on loopback, whose daemons start one by one, each with a file of its own."""

    def __init__(self, folder):
        super().__init__()
        self._folder = folder
        self.ips = [f"127.0.0.{node + 1}" for node in range(3)]
        self.ports = []
        for ip in self.ips:
            reserved = self.enter_context(socket.socket())
            reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            reserved.bind((ip, 0))
            self.ports.append(reserved.getsockname()[1])

    def address(self, node):
        return f"{self.ips[node]}:{self.ports[node]}"

    def tls(self, node, ca="ca"):
        """The node's folder from the CA of that name."""
        assert certs("--hosts", self.ips[node], "--out", self._folder / ca).returncode == 0
        return self._folder / ca / self.ips[node]

    def identity(self, node, ca="ca", dates=None):
        """The node's key and certificate, for gRPC."""
        folder = self.tls(node, ca)
        certificate = issue(folder, *dates) if dates else folder / "cert.pem"
        return (folder / "key.pem").read_bytes(), certificate.read_bytes()

    def shown(self, node=None, **choices):
        """gRPC's credentials for a caller with that identity, or with none."""
        return grpc.ssl_channel_credentials(
            (self.tls(1) / "ca.pem").read_bytes(),
            *(() if node is None else self.identity(node, **choices)))

    def flags(self, node, knows=(0, 1, 2)):
        """Writes the node's description, with the nodes that it knows."""
        path = self._folder / f"node{node}.json"
        path.write_text(json.dumps({"cluster": [{
            "cluster_nodes": [
                {"node_id": known, "node_type": "host", "ipaddr": self.ips[known],
                 "port": self.ports[known], "item_list": [{"item_id": 0, "device_id": 0}]}
                for known in knows],
            "nodes_topology": {"type": "star", "protocol": "TCP", "topos": []}}]}))
        return "--config", path, "--node-id", str(node)

    def start(self, node, *flags, knows=(0, 1, 2)):
        return self.enter_context(Daemon(*self.flags(node, knows), *PATIENT, *flags,
                                         ip=self.ips[node]))


@pytest.fixture(name="site")
def site_fixture(tmp_path, capfd):
    with Site(tmp_path) as site:
        yield site


@pytest.fixture(name="logged")
def logged_fixture(capfd):
    """Gives all that the daemons have logged so far."""
    return captured_log


class Link:
    """From an endpoint of the caller to one of the callee."""

    def __init__(self, site, caller, callee, port=7000):
        self._source = site.enter_context(npulink.Endpoint(f"{callee.ip}:{port}",
                                                           socket=callee.socket))
        self._sink = site.enter_context(npulink.Endpoint(socket=caller.socket))
        self._round = 0

    def open(self):
        self._peer = self._sink.link(self._source.name, timeout=PATIENCE)
        return self

    def refusal(self):
        """An answer, and not a time-out."""
        with pytest.raises(npulink.UnavailableError) as refusal:
            self.open()
        return str(refusal.value)

    def carries(self):
        self._round += 1
        sent = random_tensors(self._round)
        received = np.zeros_like(sent)
        with (self._source.register(list(sent), LAYOUT) as source,
              self._sink.register(list(received), LAYOUT) as cache):
            self._sink.pull(self._peer, source.id, range(8), cache, range(8)).wait()
        return (received == sent).all()


def protoc(action, data):
    return subprocess.check_output(["protoc", "-I", SOURCE / "proto",
                                    f"--{action}=npulink.v1.PeerFrame", "npulink/v1/peer.proto"],
                                   input=data)


def frame(message):
    return protoc("encode", f"messages {{ {message} }}".encode())


def hello(node, address, more=""):
    return frame(f'hello {{ protocol_version: 2 boot: 7 node_id: {node} address: "{address}" '
                 f'silence_limit_ms: 600000 {more} }}')


@contextlib.contextmanager
def call(address, first, credentials=None):
    """Calls from 127.0.0.1. Gives the daemon's frames, and a function that sends one more."""
    options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    channel = (grpc.secure_channel(address, credentials, options) if credentials
               else grpc.insecure_channel(address, options))
    frames: queue.Queue = queue.Queue()
    frames.put(first)
    with channel:
        try:
            yield channel.stream_stream("/npulink.v1.Peers/Exchange")(
                iter(frames.get, None), timeout=PATIENCE), frames.put
        finally:
            frames.put(None)


def refusal_of(*arguments):
    with call(*arguments) as (frames, _), pytest.raises(grpc.RpcError) as refusal:
        next(frames)
    assert refusal.value.code() != grpc.StatusCode.DEADLINE_EXCEEDED
    return refusal.value.details()


def peers(daemon):
    return [(peer["node_id"], peer["connected"]) for peer in daemon.report("status")["peers"]]


def reload(daemon):
    """Returns when the daemon has read its files again. Its log must be captured."""
    before = captured_log().count("cluster description, with")
    daemon.signal(signal.SIGHUP)
    assert eventually(lambda: captured_log().count("cluster description, with") > before)
