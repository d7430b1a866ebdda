"""What the tests of the package npulink share."""

import contextlib
import dataclasses

import npulink
import numpy as np
import pytest
from npulink_testing import Cluster

LAYOUT = npulink.KvLayout(layers=2, kv_heads=4, head_size=8, element_type="int32", block_tokens=4)
BLOCKS = 8
NAME = "127.0.0.1:7000"


def random_tensors(seed, layout=LAYOUT):
    shape = (layout.layers * layout.tensors_per_layer, BLOCKS, *layout.block_shape)
    return np.random.default_rng(seed).integers(1, 2**31, shape, np.int32)


@dataclasses.dataclass
class Pair:
    """Two linked endpoints on two nodes. `computed` is in `source`, and `received` in `cache`."""

    cluster: Cluster
    prefill: npulink.Endpoint
    decode: npulink.Endpoint

    def __post_init__(self):
        self.computed = random_tensors(0)
        self.received = np.zeros_like(self.computed)
        self.source = self.prefill.register(list(self.computed), LAYOUT)
        self.cache = self.decode.register(list(self.received), LAYOUT)
        self.peer = self.decode.link(NAME)

    def offer(self, key="key", blocks=(1, 2), **options):
        return self.prefill.offer(key, self.source, blocks, **options)

    def claim(self, key="key", blocks=(5, 0), **options):
        return self.decode.claim(key, self.peer, self.cache, blocks, **options)

    def pull(self, source=(1, 2), destination=(5, 0), **options):
        return self.decode.pull(self.peer, self.source.id, source, self.cache, destination,
                                **options)

    def has_only(self, source=(1, 2), destination=(5, 0)):
        expected = np.zeros_like(self.received)
        expected[:, list(destination)] = self.computed[:, list(source)]
        return (self.received == expected).all()

    @contextlib.contextmanager
    def frozen_prefill_node(self):
        self.cluster[0].freeze()
        try:
            yield
        finally:
            self.cluster[0].thaw()

    def nothing_landed_late(self):
        """A later pull on the same link works, and only its block arrives."""
        self.pull([7], [7]).wait()
        return self.has_only([7], [7])


@pytest.fixture(scope="module", name="cluster")
def cluster_fixture():
    with Cluster() as cluster:
        yield cluster


@pytest.fixture(name="pair")
def pair_fixture(cluster):
    with (npulink.Endpoint(NAME, socket=cluster[0].socket) as prefill,
          npulink.Endpoint(socket=cluster[1].socket) as decode):
        yield Pair(cluster, prefill, decode)
