"""The daemon knows a caller by its connection, whatever gRPC library the caller uses."""

import grpc  # type: ignore[import]
import pytest

from npulink_testing import PATIENCE, Daemon


def test_a_caller_cannot_name_a_connection_itself():
    with Daemon() as daemon, grpc.insecure_channel(f"unix:{daemon.socket}") as channel:
        get_status = channel.unary_unary("/npulink.v1.Operator/GetStatus")
        assert get_status(b"", timeout=PATIENCE)
        for tags in ["0" * 32], ["", "1"]:
            with pytest.raises(grpc.RpcError) as refusal:
                get_status(b"", timeout=PATIENCE,
                           metadata=[("npulink-connection", tag) for tag in tags])
            assert refusal.value.code() == grpc.StatusCode.UNAUTHENTICATED
        assert get_status(b"", timeout=PATIENCE, metadata=[("padding", "x" * 5000)])
