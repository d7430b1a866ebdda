"""One end of NIXL or of Mooncake, for wheel_mover.cc. Its pool is descriptor 3."""

import json
import mmap
import os
import runpy
import socket
import sys
from pathlib import Path
from typing import Any

import numpy as np


class Nixl:
    def __init__(self, variant, transport, ip, pool):
        os.environ.update(
            {"UCX_TLS": "sm,self"} if transport == "shm" else
            {"UCX_TLS": "tcp", "UCX_NET_DEVICES": "lo" if ip.startswith("127.") else "cable",
             "UCX_TCP_TX_SEG_SIZE": "256k", "UCX_TCP_RX_SEG_SIZE": "1m"}, NIXL_LOG_LEVEL="ERROR")
        runpy.run_path(str(Path(__file__).parents[1] / "engines/nixl_first/sitecustomize.py"))
        import nixl  # type: ignore[import]
        self.polls, self.pool = variant == "nixl", pool
        self.agent = nixl.nixl_agent(f"agent {os.getpid()}", nixl.nixl_agent_config(
            enable_prog_thread=not self.polls, backends=[]))
        # With its default handling of errors, it passes shared memory over.
        self.agent.create_backend("UCX", {"ucx_error_handling_mode": "none"})
        self.agent.register_memory([(pool.address, pool.size, 0, "")], "DRAM")

    def describe(self):
        return self.agent.get_agent_metadata().hex()

    def meet(self, description, address):
        peer = self.agent.add_remote_agent(bytes.fromhex(description))
        self.lists = [
            self.agent.prep_xfer_dlist(name, np.stack(
                [self.pool.offsets + base, self.pool.lengths, 0 * self.pool.lengths],
                axis=1).astype(np.uint64), "DRAM")
            for name, base in [("NIXL_INIT_AGENT", self.pool.address), (peer, address)]]

    def serve(self):
        while self.polls and not self.agent.get_new_notifs():
            pass

    def move(self, verb, own, remote):
        work = self.agent.make_prepped_xfer(verb, self.lists[0], own, self.lists[1], remote,
                                            b"done" if self.polls else b"")
        state = self.agent.transfer(work)
        while state == "PROC":
            state = self.agent.check_xfer_state(work)
        assert state == "DONE"
        self.agent.release_xfer_handle(work)


class Mooncake:
    def __init__(self, variant, transport, ip, pool):
        slice_bytes, lanes = (1 << 20, 4) if variant == "mooncake-wide" else (256 << 10, 2)
        os.environ.update(
            GLOG_minloglevel="2", MC_FORCE_TCP="1", MC_TCP_ENABLE_CONNECTION_POOL="1",
            MC_TCP_SLICE_SIZE=str(slice_bytes), MC_TCP_LANES_PER_PEER=str(lanes),
            MC_TCP_MAX_QUEUED_TRANSFERS_PER_PEER="65535", MC_TCP_ADMISSION_TIMEOUT_MS="60000",
            MC_TCP_MAX_PENDING_ADMISSIONS_PER_PEER="65535")
        from mooncake.engine import TransferEngine  # type: ignore[import]
        self.engine, self.pool = TransferEngine(), pool
        assert self.engine.initialize(ip, "P2PHANDSHAKE", "tcp", "") == 0
        assert self.engine.register_memory(pool.address, pool.size) == 0
        self.name = f"{ip}:{self.engine.get_rpc_port()}"

    def describe(self):
        return self.name

    def meet(self, description, address):
        self.peer, self.remote = description, address

    def serve(self):
        pass

    def move(self, verb, own, remote):
        offsets = self.pool.offsets
        assert getattr(self.engine, f"batch_transfer_sync_{verb.lower()}")(
            self.peer, (offsets[own] + self.pool.address).tolist(),
            (offsets[remote] + self.remote).tolist(), self.pool.lengths[own].tolist()) == 0


class Pool:
    def __init__(self, layers, blocks, block_sizes):
        self.bytes = np.frombuffer(mmap.mmap(3, 0), np.uint8)
        self.address, self.size = self.bytes.ctypes.data, self.bytes.size
        self.lengths = np.repeat(block_sizes, layers * blocks)
        self.offsets = np.cumsum(self.lengths) - self.lengths
        self.first_blocks = np.arange(0, len(self.lengths), blocks)

    def pieces(self, blocks):
        return np.add.outer(self.first_blocks, numbers(blocks)).ravel().astype(np.int32)


def numbers(text):
    return np.array(text.split(","), np.int64)


def main(variant, transport, ip, layers, blocks, block_sizes):
    pool = Pool(int(layers), int(blocks), numbers(block_sizes))
    rival: Any = (Nixl if variant.startswith("nixl") else Mooncake)(variant, transport, ip, pool)
    wire = socket.socket(fileno=0)
    lines = wire.makefile()
    lines.readline()
    wire.sendall(json.dumps([rival.describe(), pool.address]).encode() + b"\n")
    rival.meet(*json.loads(lines.readline()))
    wire.sendall(b"\n")
    for line in lines:
        verb, own, remote = line.split()
        if verb == "serve":
            rival.serve()
        else:
            rival.move(verb, pool.pieces(own), pool.pieces(remote))
        wire.sendall(b"\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
