"""Whom a real daemon admits. Daemons that lie are played by the test, with certificates."""

import contextlib
import hmac
import os
import re
import shutil
import signal
import socket
import struct
import time
from ast import literal_eval
from concurrent.futures import ThreadPoolExecutor

import grpc  # type: ignore[import]
import npulink
import pytest
from npulink_testing import BUILD, PATIENCE, eventually, run
from trust_rig import (  # noqa: F401
    Link, call, frame, hello, issue, logged_fixture, peers, protoc, refusal_of, reload,
    site_fixture)


def certified(site, node, **options):
    return site.start(node, "--tls-dir", site.tls(node), **options)


def test_links_carry_over_tls_and_status_says_so(site, logged):
    zero, one = (certified(site, node) for node in (0, 1))
    assert Link(site, zero, one).open().carries()
    assert Link(site, one, zero).open().carries()
    node = zero.report("status")["node"]
    assert node["tls"] and 364 < (node["certificate_expiry"] - time.time()) / 86400 <= 365
    assert "certificate valid until" in run(BUILD / "bin/npulink", "status", daemon=one).stdout
    assert "cluster key" not in logged() and "refused" not in logged()


def test_a_burst_of_control_messages_arrives_whole(site):
    daemon = certified(site, 1)
    with call(site.address(1), hello(0, site.address(0)), site.shown(0)) as (frames, send):
        next(frames)
        send(frame(f'lane_offer {{ attempt: 9 description: "{"x" * (8 << 20)}" }}'))
        send(frame('lane_plan { attempt: 1 transport: "tcp" rails { callee_ip: "127.0.0.2" } }'))
        assert b"lane_offer" in protoc("decode", next(frames))
        assert peers(daemon) == [(0, False)]


def test_daemons_from_two_cas_say_so(site, logged):
    caller, callee = certified(site, 0), site.start(1, "--tls-dir", site.tls(1, "foreign"))
    assert "its TLS certificate is not from this node's CA" in Link(site, caller, callee).refusal()
    assert peers(callee) == []
    assert eventually(lambda: "refused a call from 127.0.0.1" in logged())


def test_a_caller_from_a_foreign_ca_is_told_so(site, tmp_path):
    foreign = site.tls(0, "foreign")
    both = tmp_path / "both.pem"
    both.write_bytes((foreign / "ca.pem").read_bytes() + (site.tls(1) / "ca.pem").read_bytes())
    caller = site.start(0, "--tls-dir", foreign, "--tls-ca", both)
    callee = certified(site, 1)
    assert "it does not trust the CA of this node's" in Link(site, caller, callee).refusal()
    assert peers(callee) == []


def test_a_caller_without_a_good_certificate_gets_nothing(site, logged):
    daemon = certified(site, 1)
    greeting = hello(0, site.address(0))
    for shown, reason in [
            (site.shown(), "did not return a certificate"),
            (site.shown(0, ca="foreign"), "is not from this node's CA"),
            (site.shown(0, dates=("2001", "2002")), "has expired"),
            (site.shown(0, dates=("2201", "2202")), "is not yet valid")]:
        refusal_of(site.address(1), greeting, shown)
        assert eventually(lambda: reason in logged())
        assert peers(daemon) == []
    with call(site.address(1), greeting, site.shown(0)) as (frames, _):
        assert b"hello" in protoc("decode", next(frames))


def test_a_node_cannot_pass_for_another_or_evict_it(site):
    one, two = (certified(site, node) for node in (1, 2))
    link = Link(site, two, one).open()
    shown = site.shown(0)
    for node, address in [(2, site.address(2)), (0, site.address(2)), (2, site.address(0)),
                          (2, ""), (9, site.address(0)), (1, site.address(0))]:
        assert f"to be node {node}" in refusal_of(site.address(1), hello(node, address), shown)
    assert peers(one) == [(2, True)]
    assert link.carries()


@pytest.mark.parametrize("holder, years, claims, told", [
    (2, None, 1, "its TLS certificate is for another address"),
    (1, ("2001", "2002"), 1, "its TLS certificate has expired"),
    (1, None, 2, "claims to be node 2 at 127.0.0.2")])
def test_the_daemon_that_is_called_must_prove_itself_too(site, holder, years, claims, told):
    caller = certified(site, 0)
    shown = site.identity(holder, dates=years)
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
    zero, one = (certified(site, node) for node in (0, 1))
    two = site.start(2, "--tls-dir", site.tls(2, "next"))
    link, later = Link(site, zero, one).open(), Link(site, two, one, port=7001)
    assert "CA" in later.refusal()

    (own / "cert.pem").write_text("half a file")
    one.signal(signal.SIGHUP)
    assert eventually(lambda: f"old credentials stay in force: {own}/cert.pem" in logged())
    with call(site.address(1), hello(2, site.address(2)), site.shown(2)) as (frames, _):
        assert b"hello" in protoc("decode", next(frames))

    before = one.report("status")["node"]["certificate_expiry"]
    shutil.copytree(site.tls(1, "next"), own, dirs_exist_ok=True)
    shutil.copy(issue(site.tls(1, "next"), "2001", "2201"), own / "cert.pem")
    one.signal(signal.SIGHUP)
    assert eventually(lambda: one.report("status")["node"]["certificate_expiry"] > before + 86400)
    assert later.open().carries()
    assert link.carries()


def test_links_end_when_a_certificate_expires_unless_it_was_renewed(site, logged):
    folders = [site.tls(node) for node in range(3)]
    lasting = (folders[1] / "cert.pem").read_bytes()
    expiry = time.time() + 12
    for folder in folders[1:]:
        shutil.copy(issue(folder, "2001", time.strftime("%Y%m%d%H%M%S", time.gmtime(expiry))),
                    folder / "cert.pem")
    zero, renewed, lapsed = (certified(site, node) for node in range(3))
    kept, doomed = Link(site, renewed, zero).open(), Link(site, lapsed, zero, port=7001).open()
    (folders[1] / "cert.pem").write_bytes(lasting)
    reload(renewed)
    assert doomed.carries()

    assert eventually(lambda: peers(zero) == [(1, True)])
    assert time.time() > expiry - 1 and "its TLS certificate has expired" in logged()
    with pytest.raises(npulink.Error):
        doomed.carries()
    assert "expired" in Link(site, lapsed, zero, port=7002).refusal()
    assert kept.carries() and logged().count("met node 1") == 1


def test_a_thief_of_an_expired_certificate_is_not_saved_by_its_node_renewing_it(site):
    one = certified(site, 1)
    certified(site, 0)
    stolen = site.shown(0, dates=("2001", time.strftime("%Y%m%d%H%M%S",
                                                        time.gmtime(time.time() + 5))))
    with call(site.address(1), hello(0, site.address(0)), stolen) as (frames, _):
        with pytest.raises(grpc.RpcError, match="does not know the old connection"):
            list(frames)
    assert peers(one) == []


@pytest.mark.parametrize("tls", [False, True])
@pytest.mark.parametrize("removed_one_dials", [False, True])
def test_a_node_that_is_removed_loses_its_links_until_it_is_listed_again(site, tls,
                                                                         removed_one_dials):
    zero, one, removed = (certified(site, node) if tls else site.start(node) for node in range(3))
    kept = Link(site, zero, one).open()
    ended = Link(site, *((removed, one) if removed_one_dials else (one, removed)), port=7001).open()
    site.flags(1, knows=[0, 1])
    # From here on it may call by itself, and a link then shares that call's wait.
    began = time.monotonic()
    reload(one)
    assert peers(one) == [(0, True)] and kept.carries()
    assert [(link["state"], "removed from" in link["reason"]) for link in one.report("links")] == [
        ("READY", False), ("FAULTED", True)]
    with pytest.raises(npulink.Error):
        ended.carries()

    link = Link(site, removed, one, port=7002)
    refusal = link.refusal()
    # It waited to hear of the node.
    assert time.monotonic() - began > 0.7
    assert "127.0.0.3" in refusal and "not in" in refusal and "SIGHUP" in refusal
    assert peers(one) == [(0, True)]

    site.flags(1)
    reload(one)
    assert link.open().carries()


def test_a_daemon_dials_no_address_that_its_description_lacks(site):
    # TCP sends nothing to a multicast address, even if the daemon were to try.
    with npulink.Endpoint(socket=site.start(0).socket) as endpoint:
        with pytest.raises(npulink.UnavailableError, match="233.252.0.1 is not in the cluster"):
            endpoint.link("233.252.0.1:7000", timeout=PATIENCE)


def test_a_caller_is_admitted_when_the_description_catches_up(site):
    callee = certified(site, 1, knows=[1, 2])
    greeting = site.address(1), hello(0, site.address(0)), site.shown(0)

    def is_admitted_in_time():
        site.flags(1, knows=[1, 2])
        reload(callee)
        with call(*greeting) as (frames, _), contextlib.suppress(grpc.RpcError):
            time.sleep(0.2)
            site.flags(1)
            callee.signal(signal.SIGHUP)
            return b"hello" in protoc("decode", next(frames))
        return False

    # A busy machine may take longer to reload than a caller may wait.
    assert eventually(is_admitted_in_time)


def test_strangers_get_few_descriptors_bytes_and_log_lines(site, logged):
    callee, caller = certified(site, 1), certified(site, 2)
    refusal_of(site.address(1), hello(0, site.address(0), f'release: "{"x" * 100_000}"'),
               site.shown(0))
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


def test_a_data_connection_must_prove_the_secret_anew(site):
    one, two = (certified(site, node) for node in (1, 2))
    link = Link(site, two, one).open()
    with call(site.address(1), hello(0, site.address(0)), site.shown(0)) as (frames, send):
        next(frames)
        send(frame('lane_plan { attempt: 1 transport: "tcp" rails { callee_ip: "127.0.0.2" } }'))
        # Rail 0 opens for the first time.
        opening = "".join(f"\\{byte:03o}" for byte in struct.pack("<IIQ", 0, 1, 1))
        send(frame(f'lane_offer {{ attempt: 1 description: "{opening}" }}'))
        offer = next(found for each in frames for found in
                     re.findall('description: (".*")', protoc("decode", each).decode()))
        secret, port, lane = struct.unpack("<16x32sQQ", literal_eval("b" + offer))

        def connect():
            """A connection, and the greeting that its challenge asks for."""
            connection = site.enter_context(socket.create_connection((one.ip, port), PATIENCE))
            challenge = connection.recv(32, socket.MSG_WAITALL)
            proof = hmac.digest(secret, b"greeting" + struct.pack("<Q", 1) + challenge, "sha256")
            return connection, struct.pack("<QQ", lane, 1) + proof

        (right, greeting), (replayed, _), (late, its_own) = connect(), connect(), connect()
        replayed.sendall(greeting)
        assert replayed.recv(1) == b""
        assert peers(one) == [(2, True), (0, False)]
        ping = struct.pack("<II16xQ16x", 1, 24, 3)
        right.sendall(greeting + ping)
        assert eventually(lambda: peers(one) == [(2, True), (0, True)])
        late.sendall(its_own)
        assert late.recv(1) == b""
        assert peers(one) == [(2, True), (0, True)]
    assert link.carries()
