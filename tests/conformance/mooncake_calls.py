"""Makes the calls that engines make of `mooncake.engine`, whichever package that is.

Usage: mooncake_calls.py HOST PEER_HOST [PEER_SOCKET]. It prints what differs from Mooncake's
results, and fails if anything does. The peer is a second process.
"""

import concurrent.futures
import ctypes
import multiprocessing
import os
import random
import sys
import time

from mooncake.engine import TransferEngine  # type: ignore[import]

SIZE = 1 << 20
PATTERN = random.Random(18).randbytes(SIZE)
differences = []


def expect(name, result, wanted):
    if result != wanted:
        differences.append(name)
        print(f"{name}: {str(result)[:60]}, not {str(wanted)[:60]}")


def started(host):
    engine = TransferEngine()
    expect("initialize", engine.initialize(host, "P2PHANDSHAKE", "tcp", ""), 0)
    return engine, f"{host}:{engine.get_rpc_port()}"


def serve(host, socket, pipe):
    os.environ["NPULINK_SOCKET"] = socket
    engine, name = started(host)
    # A guard of one page follows the registered bytes.
    memory = ctypes.create_string_buffer(PATTERN, SIZE + 4096)
    engine.register_memory(ctypes.addressof(memory), SIZE)
    pipe.send((name, ctypes.addressof(memory)))
    while pipe.recv():
        pipe.send(memory.raw)


def final_status(engine, batch):
    for _ in range(60_000):
        if status := engine.transfer_check_status(batch):
            return status
        time.sleep(0.001)


def check_registration(engine):
    memory = ctypes.create_string_buffer(SIZE)
    at = ctypes.addressof(memory)
    expect("register", engine.register_memory(at, 4096), 0)
    expect("register again", engine.register_memory(at, 4096), -7)
    expect("register an overlap", engine.register_memory(at + 4000, 4096), -7)
    expect("register nothing", engine.register_memory(at + 8192, 0), -1)
    expect("register a batch with an overlap",
           engine.batch_register_memory([at + 8192, at + 100], [4096, 8]), -7)
    expect("register a batch", engine.batch_register_memory([at + 8192, at + 4096], [4096] * 2), 0)
    expect("unregister a batch", engine.batch_unregister_memory([at + 4096, at + 8192]), 0)
    expect("unregister", engine.unregister_memory(at), 0)
    expect("unregister again", engine.unregister_memory(at), -3)
    expect("unregister a batch again", engine.batch_unregister_memory([at]), -3)
    expect("register after that", engine.register_memory(buffer_addr=at, capacity=SIZE), 0)
    engine.unregister_memory(at)


def check_reads(engine, peer, there, here):
    def holds(*parts):
        return engine.read_bytes_from_buffer(here, sum(map(len, parts))) == b"".join(parts)

    expect("read", (engine.transfer_sync_read(peer, here, there, SIZE), holds(PATTERN)), (0, True))
    code = engine.batch_transfer_sync_read(peer, [here + 5, here], [there + 9, there + 77], [3, 5])
    expect("read a batch", (code, holds(PATTERN[77:82], PATTERN[9:12])), (0, True))
    batch = engine.batch_transfer_async_read(peer, [here], [there + 1], [SIZE - 1])
    expect("read in the background", (batch != 0, final_status(engine, batch), holds(PATTERN[1:])),
           (True, 1, True))
    batches = [engine.batch_transfer_async_read(peer, [here + 8 * i], [there + 800 * i], [8])
               for i in range(3)]
    expect("wait for batches", (engine.get_batch_transfer_status(batches),
                                holds(*(PATTERN[800 * i:][:8] for i in range(3)))), (0, True))
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        codes = set(pool.map(
            lambda at: engine.transfer_sync_read(peer, here + at, there + at, 4096),
            range(0, SIZE, 4096)))
    expect("read from threads", (codes, holds(PATTERN)), ({0}, True))


def check_writes(engine, peer, there, here, look):
    expect("fill", engine.write_bytes_to_buffer(here, b"0123456789", 10), 0)
    expect("write", engine.transfer_sync_write(peer, here, there, 2), 0)
    expect("write a batch", engine.batch_transfer_sync_write(
        peer, [here + 4, here + 2], [there + 2, there + 4], [2, 2]), 0)
    expect("write in the background",
           final_status(engine, engine.transfer_submit_write(peer, here + 9, there + 6, 1)), 1)
    expect("write by opcode",
           engine.transfer_sync(peer, here + 8, there + 7, 1, engine.TransferOpcode.Write), 0)
    expect("write past the end", engine.transfer_sync_write(peer, here, there + SIZE - 4, 8), -1)
    expect("lists that differ", engine.batch_transfer_sync_write(peer, [here], [], [1]), -1)
    expect("lists that differ, in the background",
           engine.batch_transfer_async_write(peer, [here], [], [1]), 0)
    expect("what was written", look(), b"01452398" + PATTERN[8:] + bytes(4096))


def main(host, peer_host, peer_socket=""):
    context = multiprocessing.get_context("spawn")
    pipe, theirs = context.Pipe()
    process = context.Process(target=serve, args=(peer_host, peer_socket, theirs), daemon=True)
    process.start()
    theirs.close()
    peer, there = pipe.recv()
    engine, name = started(host)

    def look():
        pipe.send(True)
        return pipe.recv()

    check_registration(engine)
    here = engine.allocate_managed_buffer(SIZE)
    expect("probe", engine.send_probe(peer), 0)
    check_reads(engine, peer, there, here)
    check_writes(engine, peer, there, here, look)
    code = engine.transfer_sync_read(name, here, here + 8, 2)
    expect("read from itself", (code, engine.read_bytes_from_buffer(here, 4)), (0, b"8923"))

    process.kill()
    process.join()
    expect("write to the dead", engine.transfer_sync_write(peer, here, there, 8), -1)
    expect("probe the dead", engine.send_probe(peer) != 0, True)
    nobody = f"{peer_host}:1"
    expect("read from nobody", engine.batch_transfer_sync_read(nobody, [here], [there], [8]), -1)
    expect("read from nobody, in the background",
           engine.batch_transfer_async_read(nobody, [here], [there], [8]), 0)
    expect("free", engine.free_managed_buffer(here, SIZE), 0)
    return len(differences)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
