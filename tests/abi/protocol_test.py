"""Real daemons meet libraries and daemons of other releases, which the test plays."""

import contextlib
import json
import queue
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc  # type: ignore[import]
import npulink
import pytest

from npulink_testing import BUILD, PATIENCE, SOURCE, Cluster, Daemon, run

RELEASE = run(BUILD / "bin/npulinkd", "--version").stdout.split()[1]
DIRECT = [("grpc.enable_http_proxy", 0)]


def protoc(action, message, data):
    return subprocess.check_output(
        ["protoc", "-I", SOURCE / "proto", f"--{action}=npulink.v1.{message}",
         "npulink/v1/peer.proto", "npulink/v1/session.proto"], input=data)


def attach_refusal(fields):
    with Daemon() as daemon, grpc.insecure_channel(f"unix:{daemon.socket}", DIRECT) as channel:
        with pytest.raises(grpc.RpcError) as refusal:
            channel.unary_unary("/npulink.v1.Sessions/Attach")(
                protoc("encode", "AttachRequest", fields.encode()), timeout=PATIENCE)
        assert refusal.value.code() == grpc.StatusCode.FAILED_PRECONDITION
        assert daemon.report("status")["sessions"] == []
        return refusal.value.details()


def control_address(cluster, node):
    described = json.loads(cluster.config.read_text())["cluster"][0]["cluster_nodes"][node]
    return f"{described['ipaddr']}:{described['port']}"


def certificates(cluster):
    """The CA's certificate, and node 0's key and certificate."""
    folder = Path(cluster[0].flags[-1])
    return [(folder / name).read_bytes() for name in ("ca.pem", "key.pem", "cert.pem")]


def hello_of_node_0(cluster, fields):
    text = f'messages {{ hello {{ address: "{control_address(cluster, 0)}" {fields} }} }}'
    return protoc("encode", "PeerFrame", text.encode())


@contextlib.contextmanager
def call_from_node_0(cluster, fields):
    """Gives node 1's frames."""
    frames: queue.Queue = queue.Queue()
    frames.put(hello_of_node_0(cluster, fields))
    credentials = grpc.ssl_channel_credentials(*certificates(cluster))
    with grpc.secure_channel(control_address(cluster, 1), credentials, DIRECT) as channel:
        try:
            yield channel.stream_stream("/npulink.v1.Peers/Exchange")(iter(frames.get, None),
                                                                      timeout=PATIENCE)
        finally:
            frames.put(None)


@pytest.fixture(name="cluster")
def cluster_fixture(tmp_path):
    """Python's gRPC has no pre-shared keys, so the daemons have certificates."""
    run(BUILD / "bin/npulink", "certs", "--hosts", "127.0.0.1,127.0.0.2", "--out", tmp_path)
    with Cluster(node_flags=lambda n: ("--tls-dir", tmp_path / f"127.0.0.{n + 1}")) as cluster:
        yield cluster


def test_a_library_from_the_future_is_told_to_upgrade_the_daemon():
    assert attach_refusal('protocol_version: 99 release: "9.1.0"') == (
        f"libnpulink (release 9.1.0) speaks protocol 99, and npulinkd (release {RELEASE}) speaks "
        "protocol 2; upgrade npulinkd")


def test_a_library_that_states_nothing_is_told_to_upgrade_itself():
    refusal = attach_refusal("")
    assert "(release unknown)" in refusal and refusal.endswith("upgrade libnpulink")


def test_a_release_stays_short_text():
    refusal = attach_refusal(rf'protocol_version: 99 release: "\033[2J\n{"x" * 9000}"')
    assert refusal.isprintable() and len(refusal) < 200


@pytest.mark.parametrize("version, older", [(99, "node 1"), (1, "node 0"), (0, "node 0")])
def test_a_caller_with_another_protocol_is_refused(cluster, version, older):
    with call_from_node_0(cluster, f'protocol_version: {version} release: "9.1.0"') as frames:
        with pytest.raises(grpc.RpcError) as refusal:
            next(frames)
    assert refusal.value.details() == (
        f"node 0 (release 9.1.0) speaks protocol {version}, and node 1 (release {RELEASE}) speaks "
        f"protocol 2; upgrade {older}")
    assert cluster[1].report("status")["peers"] == []


def test_a_caller_of_another_release_with_the_same_protocol_is_greeted(cluster):
    with call_from_node_0(cluster, 'protocol_version: 2 release: "9.1.0"') as frames:
        assert f'release: "{RELEASE}"' in protoc("decode", "PeerFrame", next(frames)).decode()
        [peer] = cluster[1].report("status")["peers"]
    assert (peer["release"], peer["protocol_version"]) == ("9.1.0", 2)


def test_a_link_to_a_node_from_the_future_says_which_to_upgrade(cluster):
    hello = hello_of_node_0(cluster, 'protocol_version: 99 release: "9.1.0"')
    cluster[0].kill()
    exchange = grpc.stream_stream_rpc_method_handler(lambda frames, _: (hello for _ in frames))
    server = grpc.server(ThreadPoolExecutor(2), [
        grpc.method_handlers_generic_handler("npulink.v1.Peers", {"Exchange": exchange})])
    server.add_secure_port(control_address(cluster, 0),
                           grpc.ssl_server_credentials([certificates(cluster)[1:]]))
    server.start()
    try:
        with npulink.Endpoint(socket=cluster[1].socket) as decode:
            with pytest.raises(npulink.Error, match=rf"9\.1\.0.*{RELEASE}.*upgrade node 1"):
                decode.link(f"{cluster[0].ip}:7000", timeout=5)
    finally:
        server.stop(None).wait()


def test_status_shows_the_release_of_a_real_peer(cluster):
    with (npulink.Endpoint(f"{cluster[0].ip}:7000", socket=cluster[0].socket) as prefill,
          npulink.Endpoint(socket=cluster[1].socket) as decode):
        decode.link(prefill.name)
        for node in 0, 1:
            status = run(BUILD / "bin/npulink", "status", daemon=cluster[node]).stdout
            [row] = [line for line in status.splitlines() if " connected " in line]
            assert RELEASE in row.split()
