"""What the tests of trust between daemons share."""

import contextlib
import json
import socket
import tempfile
from pathlib import Path

from npulink_testing import BUILD, PATIENT, Daemon, run


def certs(*arguments):
    return run(BUILD / "bin/npulink", "certs", *arguments)


def issue(node, first_year, last_year):
    """Another certificate for the node of that folder, from the same CA, with other dates."""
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
             "-startdate", f"{first_year}0101000000Z", "-enddate", f"{last_year}0101000000Z")):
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
