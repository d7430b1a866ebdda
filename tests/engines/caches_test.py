"""The connector's registration, on host tensors with the shapes of each of vLLM's back ends.

This runs with the engines' Python, whose torch is vLLM's: caches_test.py SOCKET.
"""

import subprocess
import sys

from engine_support import INSTALLED

BLOCKS, HEADS, TOKENS, LAYERS = 6, 4, 8, 3


def move_between_ranks(socket):
    import torch
    import npulink
    from npulink.vllm import _caches

    def register(endpoint, layers, **rank):
        return [cache for _, cache in _caches.register(endpoint, [_caches.Group(layers)],
                                                       npulink.KvAxes("block", **rank))]

    def views(memory, order):
        return list(memory.permute(*map(order.index, "LBHNC")))

    def one_allocation(order):
        def make(heads):
            sizes = {"L": LAYERS, "B": BLOCKS, "H": heads, "N": TOKENS, "C": 16}
            return views(torch.empty([sizes[axis] for axis in order]), order)
        return make

    def ascend(*values):
        return lambda heads: [tuple(torch.empty(BLOCKS, TOKENS, heads, size, dtype=torch.bfloat16)
                                    for size in values) for _ in range(LAYERS)]

    def by_head(layers):
        return [part for layer in layers for part in (
            [each.transpose(1, 2) for each in layer] if isinstance(layer, tuple) else [layer])]

    shapes = [(one_allocation(order), HEADS) for order in ("LBHNC", "LBNHC", "BLHNC")]
    for make, kv_heads in [*shapes, (ascend(16, 16), HEADS), (ascend(32, 8), 1)]:
        decode = npulink.Endpoint(socket=socket)
        landed = make(kv_heads)
        caches = register(decode, landed, kv_heads=kv_heads)
        offers, peers, sent = [], [], []
        for rank in range(2):
            prefill, layers = npulink.Endpoint("auto", socket=socket), make(max(kv_heads // 2, 1))
            sources = register(prefill, layers, kv_heads=kv_heads, tp_size=2, tp_rank=rank)
            sent.append([part.normal_() for part in by_head(layers)])
            offers.append(prefill.offer("key", sources, [5, 1]))
            peers.append(decode.link(prefill.name))
        decode.claim("key", peers, caches, [0, 3]).wait()
        for got, *halves in zip(by_head(landed), *sent):
            assert torch.equal(got[[0, 3]], torch.cat(halves, 1)[[5, 1], :kv_heads])
            assert not got[[1, 2, 4, 5]].any()


def test_each_back_ends_shapes_move_in_place(installed):
    from npulink_testing import Daemon
    with Daemon() as daemon:
        subprocess.run([INSTALLED / "bin/python", __file__, daemon.socket],
                       env={"OMP_NUM_THREADS": "1"}, check=True)


if __name__ == "__main__":
    move_between_ranks(sys.argv[1])
