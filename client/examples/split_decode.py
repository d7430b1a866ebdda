#!/usr/bin/env python3
"""Splits a small transformer into prefill and decode, and checks that its tokens stay the same.

It starts two daemons. Two prefill ranks on the first hold half of the heads each, and offer their
blocks layer by layer. One decode rank on the second claims them. In the last request a prefill rank
is killed half-way, and the request is retried. The exit code is 0 only if every request gives the
tokens of a single process.

    PYTHONPATH=build/lib/python3/dist-packages /usr/bin/python3 client/examples/split_decode.py
"""

import contextlib
import dataclasses
import json
import multiprocessing
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import npulink
import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float32]

LAYOUT = npulink.KvLayout(layers=4, kv_heads=4, head_size=16, element_type="float32",
                          block_tokens=8)
WIDTH = LAYOUT.kv_heads * LAYOUT.head_size
VOCABULARY = 256
POOL_BLOCKS = 32
NEW_TOKENS = 12
PREFILL_NAMES = ["127.0.0.1:7000", "127.0.0.1:7001"]
PATIENCE = 30


class Model:
    """One rank of a seeded transformer, over a paged cache of K and V for each layer."""

    def __init__(self, layout: npulink.KvLayout, tensors: list[Array],
                 all_gather: Callable[[Array], Array] = lambda heads: heads) -> None:
        random = np.random.default_rng(0)

        def weights(*shape: int) -> Array:
            return random.normal(scale=shape[-2] ** -0.5, size=shape).astype(np.float32)

        self.embedding = weights(VOCABULARY, WIDTH) * 16
        self.positions = weights(POOL_BLOCKS * layout.block_tokens, WIDTH) * 16
        qkv = weights(layout.layers, 3, layout.kv_heads, WIDTH, layout.head_size) * 2
        self.qkv = np.split(qkv, layout.tp_size, axis=2)[layout.tp_rank]
        self.mix, self.up, self.down = weights(3, layout.layers, WIDTH, WIDTH)
        self.unembedding = weights(WIDTH, VOCABULARY)
        self.tensors = tensors
        self.all_gather = all_gather

    def forward(self, tokens: list[int], start: int, table: list[int],
                after_layer: Callable[[int], None] = lambda layers: None) -> int:
        """Adds the tokens to the cache from position `start`, and gives the next token."""
        positions = np.arange(start + len(tokens))
        blocks = np.array(table)[positions // LAYOUT.block_tokens]
        slots = positions % LAYOUT.block_tokens
        x = self.embedding[tokens] + self.positions[positions[start:]]
        for layer in range(LAYOUT.layers):
            keys, values = self.tensors[2 * layer:2 * layer + 2]
            q, k, v = normalized(x) @ self.qkv[layer]
            keys[blocks[start:], slots[start:]] = k.swapaxes(0, 1)
            values[blocks[start:], slots[start:]] = v.swapaxes(0, 1)
            after_layer(layer + 1)

            scores = q @ keys[blocks, slots].transpose(1, 2, 0) / LAYOUT.head_size ** 0.5
            scores[:, positions > positions[start:, None]] = -np.inf
            shares = np.exp(scores - scores.max(axis=-1, keepdims=True))
            shares /= shares.sum(axis=-1, keepdims=True)
            heads = self.all_gather(shares @ values[blocks, slots].swapaxes(0, 1))
            x = x + np.hstack(list(heads)) @ self.mix[layer]
            x = x + np.maximum(normalized(x) @ self.up[layer], 0) @ self.down[layer]
        return int(np.argmax(x[-1] @ self.unembedding))

    def generate(self, first: int, start: int, table: list[int]) -> list[int]:
        tokens = [first]
        for position in range(start, start + NEW_TOKENS - 1):
            tokens.append(self.forward(tokens[-1:], position, table))
        return tokens


def normalized(x: Array) -> Array:
    result: Array = x / np.sqrt((x * x).mean(axis=-1, keepdims=True))
    return result


def blocks_for(tokens: int) -> int:
    return -(-tokens // LAYOUT.block_tokens)


def in_one_process(prompt: list[int]) -> list[int]:
    shape = (2 * LAYOUT.layers, POOL_BLOCKS, *LAYOUT.block_shape)
    model = Model(LAYOUT, list(np.zeros(shape, np.float32)))
    table = list(range(POOL_BLOCKS))
    return model.generate(model.forward(prompt, 0, table), len(prompt), table)


def prefill(router: Connection, daemon: str, rank: int, sibling: Connection) -> None:
    def all_gather(heads: Array) -> Array:
        sibling.send(heads)
        other = sibling.recv()
        return np.concatenate([other, heads] if rank else [heads, other])

    layout = dataclasses.replace(LAYOUT, tp_size=2, tp_rank=rank)
    random = np.random.default_rng(rank)
    with npulink.Endpoint(PREFILL_NAMES[rank], device=rank, socket=daemon) as endpoint:
        cache = endpoint.allocate_cache(layout, POOL_BLOCKS)
        model = Model(layout, [np.asarray(tensor) for tensor in cache.tensors], all_gather)
        router.send("ready")
        while True:
            key, prompt, stall_after = router.recv()
            table = random.permutation(POOL_BLOCKS)[:blocks_for(len(prompt))].tolist()
            # If the model fails, this cancels the offer. Otherwise it waits for the outcome.
            with endpoint.offer(key, cache, table, ready_layers=0) as offer:
                def after_layer(layers: int) -> None:
                    offer.set_ready(layers)
                    if layers == stall_after:
                        router.send("stalled")
                        router.recv()

                router.send(model.forward(prompt, 0, table, after_layer))
            # The blocks are free now. A late reader would find this.
            for tensor in model.tensors:
                tensor[table] = np.nan
            router.send(offer.outcome)


def decode(router: Connection, daemon: str) -> None:
    random = np.random.default_rng(2)
    with npulink.Endpoint(socket=daemon) as endpoint:
        shape = (POOL_BLOCKS, *LAYOUT.block_shape)
        tensors = [np.zeros(shape, np.float32) for _ in range(2 * LAYOUT.layers)]
        cache = endpoint.register(tensors, LAYOUT)
        model = Model(LAYOUT, tensors)
        while True:
            key, length = router.recv()
            table = random.permutation(POOL_BLOCKS)[:blocks_for(length + NEW_TOKENS)].tolist()
            # This keeps a good link, and replaces one to a rank that has died.
            ranks = [endpoint.link(name) for name in PREFILL_NAMES]
            claim = endpoint.claim(key, ranks, cache, table[:blocks_for(length)], checksum=True)
            router.send("claimed")
            with contextlib.suppress(npulink.PeerGoneError, npulink.CancelledError):
                claim.wait()
            router.send(claim.outcome)
            if claim.outcome is npulink.Outcome.DONE:
                router.send(model.generate(router.recv(), length, table))


class Worker:
    """A process, and the router's pipe to it."""

    def __init__(self, stack: contextlib.ExitStack, role: Callable[..., None], *arguments: Any):
        self.pipe, theirs = multiprocessing.Pipe()
        self.process = multiprocessing.get_context("spawn").Process(
            target=serve, args=(role, theirs, *arguments))
        with theirs:
            self.process.start()
        stack.callback(self.kill)

    def receive(self) -> Any:
        if not self.pipe.poll(2 * PATIENCE):
            raise TimeoutError(f"process {self.process.pid} does not answer")
        return self.pipe.recv()

    def expect(self, *messages: object) -> Any:
        if (message := self.receive()) not in messages:
            raise RuntimeError(f"expected one of {messages}, and got {message}")
        return message

    def kill(self) -> None:
        self.process.kill()
        self.process.join()


def serve(role: Callable[..., None], *arguments: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # It ends with the router, or with its sibling.
    with contextlib.suppress(EOFError, BrokenPipeError, ConnectionResetError):
        role(*arguments)


class Router:
    def __init__(self, stack: contextlib.ExitStack, daemons: list[str]) -> None:
        self.stack = stack
        self.daemons = daemons
        self.decode = Worker(stack, decode, daemons[1])
        self.start_prefill()

    def start_prefill(self) -> None:
        self.ranks = []
        for rank, sibling in enumerate(multiprocessing.Pipe()):
            with sibling:
                self.ranks.append(Worker(self.stack, prefill, self.daemons[0], rank, sibling))
        for worker in self.ranks:
            worker.expect("ready")

    def begin(self, key: str, prompt: list[int], stall_after: int | None = None) -> None:
        self.decode.pipe.send((key, len(prompt)))
        self.decode.expect("claimed")
        for worker in self.ranks:
            worker.pipe.send((key, prompt, stall_after))

    def complete(self, key: str, prompt: list[int]) -> list[int]:
        self.begin(key, prompt)
        first, _ = (worker.receive() for worker in self.ranks)
        for worker in *self.ranks, self.decode:
            worker.expect(npulink.Outcome.DONE)
        self.decode.pipe.send(first)
        return list(self.decode.receive())

    def lose(self, key: str, prompt: list[int]) -> npulink.Outcome:
        """Kills a rank when half of the layers are offered, and then starts prefill anew."""
        self.begin(key, prompt, stall_after=LAYOUT.layers // 2)
        for worker in self.ranks:
            worker.expect("stalled")
        self.ranks[1].kill()
        outcome: npulink.Outcome = self.decode.expect(npulink.Outcome.PEER_GONE)
        self.ranks[0].kill()
        self.start_prefill()
        return outcome


def find_daemon() -> str:
    # The package is in PREFIX/lib/python3/dist-packages, or in a virtual environment.
    folders = [*os.get_exec_path(), os.path.join(npulink.__path__[0], "../../../../bin"),
               os.path.dirname(sys.executable)]
    return (shutil.which("npulinkd", path=os.pathsep.join(folders))
            or sys.exit("split_decode: npulinkd is neither on PATH nor beside the package"))


@contextlib.contextmanager
def two_daemons() -> Iterator[list[str]]:
    """Gives their sockets."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        nodes = []
        for node, ip in enumerate(["127.0.0.1", "127.0.0.2"]):
            # While it is bound, the port goes to nobody but the daemon.
            port = stack.enter_context(socket.socket())
            port.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            port.bind((ip, 0))
            nodes.append({"node_id": node, "node_type": "host", "ipaddr": ip,
                          "port": port.getsockname()[1],
                          "item_list": [{"item_id": i, "device_id": i} for i in range(2)]})
        config = folder / "numa_config.json"
        config.write_text(json.dumps({"cluster": [{
            "cluster_nodes": nodes,
            "nodes_topology": {"type": "star", "protocol": "TCP", "topos": []}}]}))

        sockets = [f"{folder}/{node}.sock" for node in range(2)]
        for node, path in enumerate(sockets):
            log = folder / f"{node}.log"
            daemon = stack.enter_context(subprocess.Popen(
                [find_daemon(), "--config", str(config), "--node-id", str(node), "--socket", path],
                stderr=stack.enter_context(log.open("w"))))
            stack.callback(daemon.terminate)
            deadline = time.monotonic() + PATIENCE
            while not answers(path):
                if daemon.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"split_decode: npulinkd does not start\n{log.read_text()}")
                time.sleep(0.02)
        yield sockets


def answers(daemon: str) -> bool:
    try:
        with npulink.Endpoint(socket=daemon):
            return True
    except npulink.UnavailableError:
        return False


def main() -> int:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    random = np.random.default_rng(3)
    prompts = [random.integers(VOCABULARY, size=length).tolist() for length in (29, 64, 5, 43)]
    all_equal = True
    with two_daemons() as daemons, contextlib.ExitStack() as stack:
        router = Router(stack, daemons)
        for number, prompt in enumerate(prompts, start=1):
            key = f"request {number}"
            if number == len(prompts):
                outcome = router.lose(key, prompt)
                print(f"{key}: a prefill rank is killed: {outcome.value}; retrying")
            tokens, expected = router.complete(key, prompt), in_one_process(prompt)
            verdict = "as in one process" if tokens == expected else f"WRONG, not {expected}"
            print(f"{key}: {tokens} {verdict}")
            all_equal &= tokens == expected
    return 0 if all_equal else 1


if __name__ == "__main__":
    sys.exit(main())
