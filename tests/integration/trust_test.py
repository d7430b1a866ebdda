"""Whom a real daemon admits, with TLS and without. Daemons that lie are played by the test."""

import contextlib
import os
import queue
import re
import shutil
import signal
import socket
import struct
import subprocess
import time
from ast import literal_eval
from concurrent.futures import ThreadPoolExecutor

import grpc  # type: ignore[import]
import npulink
import numpy as np
import pytest
from npulink_testing import BUILD, PATIENCE, SOURCE, eventually, run
from python_rig import LAYOUT, random_tensors
from trust_rig import Site, issue


@pytest.fixture(name="site")
def site_fixture(tmp_path):
    with Site(tmp_path) as site:
        yield site


@pytest.fixture(name="logged")
def logged_fixture(capfd):
    """Gives all that the daemons have logged so far."""
    return lambda: os.pread(2, 1 << 24, 0).decode()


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


def identity(folder, certificate=None):
    return (folder / "key.pem").read_bytes(), (certificate or folder / "cert.pem").read_bytes()


@contextlib.contextmanager
def call(site, node, first, shown=None):
    """Calls the node from 127.0.0.1, over TLS if `shown` is a key and a certificate, or ().

    Gives the daemon's frames, and a function that sends one more.
    """
    options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    if shown is None:
        channel = grpc.insecure_channel(site.address(node), options)
    else:
        ca = (site.tls(node) / "ca.pem").read_bytes()
        channel = grpc.secure_channel(site.address(node), grpc.ssl_channel_credentials(ca, *shown),
                                      options)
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


def test_links_carry_over_tls_and_status_says_so(site, logged):
    zero, one = (site.start(node, "--tls-dir", site.tls(node)) for node in (0, 1))
    # With a certificate, a caller need not be in the description.
    two = site.start(2, "--tls-dir", site.tls(2), knows=[2])
    assert Link(site, zero, one).open().carries()
    assert Link(site, one, zero).open().carries()
    assert Link(site, zero, two).open().carries()
    node = zero.report("status")["node"]
    assert node["tls"] and 364 < (node["certificate_expiry"] - time.time()) / 86400 <= 365
    assert "on, certificate valid until" in run(BUILD / "bin/npulink", "status", daemon=one).stdout
    assert "TLS is off" not in logged() and "refused" not in logged()


@pytest.mark.parametrize("tls", [False, True])
def test_a_burst_of_control_messages_arrives_whole(site, tls):
    daemon = site.start(1, *(("--tls-dir", site.tls(1)) if tls else ()))
    shown = identity(site.tls(0)) if tls else None
    with call(site, 1, hello(0, site.address(0)), shown) as (frames, send):
        next(frames)
        send(frame(f'lane_offer {{ attempt: 9 description: "{"x" * (8 << 20)}" }}'))
        send(frame('lane_plan { attempt: 1 transport: "tcp" rails { callee_ip: "127.0.0.2" } }'))
        assert b"lane_offer" in protoc("decode", next(frames))
        assert peers(daemon) == [(0, False)]


@pytest.mark.parametrize("caller_ca, callee_ca, told", [
    ("ca", None, "it does not use TLS, and this node does"),
    (None, "ca", "node 1 takes calls only over TLS"),
    ("ca", "foreign", "its TLS certificate is not from this node's CA")])
def test_daemons_that_disagree_on_tls_say_how(site, logged, caller_ca, callee_ca, told):
    caller, callee = (site.start(node, *(("--tls-dir", site.tls(node, ca)) if ca else ()))
                      for node, ca in enumerate((caller_ca, callee_ca)))
    assert told in Link(site, caller, callee).refusal()
    assert peers(callee) == []
    assert eventually(lambda: "refused a call from 127.0.0.1" in logged())


def test_a_caller_from_a_foreign_ca_is_told_so(site, tmp_path):
    foreign = site.tls(0, "foreign")
    both = tmp_path / "both.pem"
    both.write_bytes((foreign / "ca.pem").read_bytes() + (site.tls(1) / "ca.pem").read_bytes())
    caller = site.start(0, "--tls-dir", foreign, "--tls-ca", both)
    callee = site.start(1, "--tls-dir", site.tls(1))
    assert "it does not trust the CA of this node's" in Link(site, caller, callee).refusal()
    assert peers(callee) == []


def test_a_caller_without_a_good_certificate_gets_nothing(site, logged):
    daemon = site.start(1, "--tls-dir", site.tls(1))
    greeting = hello(0, site.address(0))
    for shown, reason in [
            ((), "did not return a certificate"),
            (identity(site.tls(0, "foreign")), "is not from this node's CA"),
            (identity(site.tls(0), issue(site.tls(0), "2001", "2002")), "has expired"),
            (identity(site.tls(0), issue(site.tls(0), "2201", "2202")), "is not yet valid")]:
        refusal_of(site, 1, greeting, shown)
        assert eventually(lambda: reason in logged())
        assert peers(daemon) == []
    with call(site, 1, greeting, identity(site.tls(0))) as (frames, _):
        assert b"hello" in protoc("decode", next(frames))


@pytest.mark.parametrize("tls", [False, True])
def test_a_node_cannot_pass_for_another_or_evict_it(site, tls):
    one, two = (site.start(node, *(("--tls-dir", site.tls(node)) if tls else ()))
                for node in (1, 2))
    link = Link(site, two, one).open()
    shown = identity(site.tls(0)) if tls else None
    for node, address in [(2, site.address(2)), (0, site.address(2)), (2, site.address(0)),
                          (2, ""), (9, site.address(0)), (1, site.address(0))]:
        assert f"to be node {node}" in refusal_of(site, 1, hello(node, address), shown)
    assert peers(one) == [(2, True)]
    assert link.carries()


@pytest.mark.parametrize("holder, years, claims, told", [
    (2, None, 1, "its TLS certificate is for another address"),
    (1, ("2001", "2002"), 1, "its TLS certificate has expired"),
    (1, None, 2, "claims to be node 2 at 127.0.0.2")])
def test_the_daemon_that_is_called_must_prove_itself_too(site, holder, years, claims, told):
    caller = site.start(0, "--tls-dir", site.tls(0))
    shown = identity(site.tls(holder), years and issue(site.tls(holder), *years))
    greeting = hello(claims, site.address(claims))
    exchange = grpc.stream_stream_rpc_method_handler(lambda frames, _: (greeting for _ in frames))
    server = grpc.server(ThreadPoolExecutor(2), [
        grpc.method_handlers_generic_handler("npulink.v1.Peers", {"Exchange": exchange})])
    server.add_secure_port(site.address(1), grpc.ssl_server_credentials([shown]))
    server.start()
    try:
        with npulink.Endpoint(socket=caller.socket) as endpoint:
            with pytest.raises(npulink.UnavailableError, match=told):
                endpoint.link("127.0.0.2:7000", timeout=PATIENCE)
    finally:
        server.stop(None).wait()


def test_certificates_are_renewed_under_a_live_link(site, logged):
    own = site.tls(1)
    zero, one = (site.start(node, "--tls-dir", site.tls(node)) for node in (0, 1))
    two = site.start(2, "--tls-dir", site.tls(2, "next"))
    link, later = Link(site, zero, one).open(), Link(site, two, one, port=7001)
    assert "CA" in later.refusal()

    (own / "cert.pem").write_text("half a file")
    one.signal(signal.SIGHUP)
    assert eventually(lambda: f"old TLS files stay in force: {own}/cert.pem" in logged())
    with call(site, 1, hello(2, site.address(2)), identity(site.tls(2))) as (frames, _):
        assert b"hello" in protoc("decode", next(frames))

    before = one.report("status")["node"]["certificate_expiry"]
    shutil.copytree(site.tls(1, "next"), own, dirs_exist_ok=True)
    shutil.copy(issue(site.tls(1, "next"), "2001", "2201"), own / "cert.pem")
    one.signal(signal.SIGHUP)
    assert eventually(lambda: one.report("status")["node"]["certificate_expiry"] > before + 86400)
    assert later.open().carries()
    assert link.carries()


def test_without_tls_an_unlisted_address_is_refused_until_it_is_listed(site, logged):
    callee, caller = site.start(1, knows=[0, 1]), site.start(2)
    assert "warning: TLS is off" in logged()
    assert not callee.report("status")["node"]["tls"]
    link = Link(site, caller, callee)
    began = time.monotonic()
    refusal = link.refusal()
    # It waited to hear of the node.
    assert time.monotonic() - began > 0.7
    assert "no calls from 127.0.0.3" in refusal and "SIGHUP" in refusal and "--tls-dir" in refusal
    assert peers(callee) == []

    site.flags(1)
    callee.signal(signal.SIGHUP)
    assert eventually(lambda: "reloaded" in logged())
    assert link.open().carries()


def test_a_caller_is_admitted_when_the_description_catches_up(site, logged):
    callee = site.start(1, knows=[1, 2])
    greeting = hello(0, site.address(0))

    def is_admitted_in_time():
        reloads = logged().count("reloaded")
        site.flags(1, knows=[1, 2])
        callee.signal(signal.SIGHUP)
        assert eventually(lambda: logged().count("reloaded") > reloads)
        with call(site, 1, greeting) as (frames, _), contextlib.suppress(grpc.RpcError):
            time.sleep(0.2)
            site.flags(1)
            callee.signal(signal.SIGHUP)
            return b"hello" in protoc("decode", next(frames))
        return False

    # A busy machine may take longer to reload than a caller may wait.
    assert eventually(is_admitted_in_time)


def test_strangers_get_few_descriptors_bytes_and_log_lines(site, logged):
    callee, caller = site.start(1), site.start(2)
    refusal_of(site, 1, hello(0, site.address(0), f'release: "{"x" * 100_000}"'))
    assert "sent more than 16384 bytes" in logged()

    def descriptors():
        return len(os.listdir(f"/proc/{callee.pid}/fd"))

    idle = descriptors()
    with contextlib.ExitStack() as stack:
        crowd = [stack.enter_context(socket.create_connection(
            (callee.ip, site.ports[1]), PATIENCE, ("127.0.0.9", 0))) for _ in range(600)]
        assert crowd[-257].recv(1) == b""
        assert descriptors() <= idle + 256
        assert Link(site, caller, callee).open().carries()
    assert logged().count("refused a call") == 10
    assert eventually(lambda: descriptors() < idle + 20)


def test_a_data_connection_needs_a_secret_that_is_unused(site):
    one, two = (site.start(node, "--tls-dir", site.tls(node)) for node in (1, 2))
    link = Link(site, two, one).open()
    with call(site, 1, hello(0, site.address(0)), identity(site.tls(0))) as (frames, send):
        next(frames)
        send(frame('lane_plan { attempt: 1 transport: "tcp" rails { callee_ip: "127.0.0.2" } }'))
        # Rail 0 opens for the first time.
        opening = "".join(f"\\{byte:03o}" for byte in struct.pack("<IIQ", 0, 1, 1))
        send(frame(f'lane_offer {{ attempt: 1 description: "{opening}" }}'))
        offer = next(found for each in frames for found in
                     re.findall('description: (".*")', protoc("decode", each).decode()))
        secret, port = struct.unpack("<16x16sQ", literal_eval("b" + offer))

        def present(first):
            connection = site.enter_context(socket.create_connection((one.ip, port), PATIENCE))
            connection.sendall(first)
            return connection

        assert present(bytes(16)).recv(1) == b""
        assert present(secret[:-1] + bytes([secret[-1] ^ 1])).recv(1) == b""
        assert peers(one) == [(2, True), (0, False)]
        ping = struct.pack("<II16xQ16x", 1, 24, 3)
        present(secret + ping)
        assert eventually(lambda: peers(one) == [(2, True), (0, True)])
        assert present(secret).recv(1) == b""
        assert peers(one) == [(2, True), (0, True)]
    assert link.carries()
