"""The Python package with tensors and events that behave as torch_npu's do."""

import ctypes
import threading
import types

import numpy as np
import pytest

import npulink
from npulink_testing import BUILD, Child, Daemon

STAND_IN = BUILD / "tests/stand_in"
LAYOUT = npulink.KvLayout(layers=2, tensors_per_layer=1, kv_heads=1, head_size=64,
                          element_type="bfloat16", block_tokens=16)
BLOCKS, MAPPING = 8, 2 << 20
SHAPE = (BLOCKS, *LAYOUT.block_shape)
SIZE = int(np.prod(SHAPE)) * 2


def call(name, *arguments):
    library = ctypes.CDLL(str(STAND_IN / "lib64/libacl_rt.so"))
    assert getattr(library, name)(*(
        ctypes.c_size_t(each) if isinstance(each, int) else each for each in arguments)) == 0, name


def make(name, *arguments):
    made = ctypes.c_size_t()
    call(name, ctypes.byref(made), *arguments)
    return made.value


def map_memory(address):
    handle = make("aclrtMallocPhysical", MAPPING, (ctypes.c_uint32 * 8)(0, 0, 4, 0, 1), 0)
    call("aclrtMapMem", address, MAPPING, 0, handle, 0)
    return handle


def new_segment():
    call("aclrtSetDevice", 0)
    start = make("aclrtReserveMemAddress", MAPPING, 0, 0, 1)
    return start, map_memory(start)


class Tensor:
    device = types.SimpleNamespace(type="npu")
    dtype = "torch.bfloat16"
    shape = SHAPE

    def __init__(self, address):
        self.data_ptr = lambda: address

    def element_size(self):
        return 2

    def stride(self):
        return tuple(int(np.prod(SHAPE[axis + 1:])) for axis in range(len(SHAPE)))

    def untyped_storage(self):
        return self

    def __dlpack__(self):
        raise RuntimeError("Cannot pack tensors on npu:0")

    def __dlpack_device__(self):
        raise ValueError("Unknown device type npu for Dlpack")


class Event:
    """The card's stream gets to it when the test says so."""

    def __init__(self, stream):
        self.reached = threading.Event()
        self._event = make("aclrtCreateEventExWithFlag", 1)
        call("aclrtRecordEvent", self._event, stream)

    def synchronize(self):
        assert self.reached.wait(30)
        call("aclrtSetDevice", 0)
        call("aclrtSynchronizeEvent", self._event)


def endpoints():
    prefill, decode = npulink.Endpoint("127.0.0.1:7000"), npulink.Endpoint()
    target = [np.zeros(SHAPE, "uint16") for _ in range(2)]
    return prefill, decode, decode.link("127.0.0.1:7000"), target, decode.register(target, LAYOUT)


def hand_over_as_layers_are_computed():
    start, _ = new_segment()
    prefill, decode, peer, target, cache = endpoints()
    source = prefill.register([Tensor(start + 512), Tensor(start + 512 + SIZE)], LAYOUT)
    offer = prefill.offer("key", source, [1], ready_layers=0, growing=True)
    claim = decode.claim("key", peer, cache, [5, 6])
    stream, events = make("aclrtCreateStream"), []
    for layer in range(2):
        call("aclrtMemsetAsync", start + 512 + layer * SIZE, SIZE, layer + 1, SIZE, stream)
        events.append(Event(stream))
    offer.set_ready(1, after=events[0])
    offer.set_ready(2, after=events[1])
    # These would make every layer ready, if they did not keep their turn.
    offer.extend([2])
    offer.finish(b"token")
    assert not claim.poll(0.3) and not np.any(target)
    for event in events:
        event.reached.set()
    claim.wait()
    return claim.payload, [np.unique(layer[5:7]).tolist() for layer in target]


def fail_an_event():
    start, _ = new_segment()
    prefill, decode, peer, target, cache = endpoints()
    offer = prefill.offer("key", prefill.register([Tensor(start), Tensor(start + SIZE)], LAYOUT),
                          [1], ready_layers=0)
    with pytest.raises(TypeError, match="synchronize"):
        offer.set_ready(1, after=7)
    offer.set_ready(1, after=types.SimpleNamespace(synchronize=lambda: 1 / 0))
    offer.set_ready(2)
    return offer.wait()


def register_again_and_again():
    """The second time it is the same mapping, and the third a new one at the same address."""
    start, handle = new_segment()
    prefill, decode, peer, target, cache = endpoints()
    seen = []
    for value in 1, 2, 3:
        if value == 3:
            call("aclrtUnmapMem", start)
            call("aclrtFreePhysical", handle)
            map_memory(start)
        call("aclrtMemset", start, MAPPING, value, MAPPING)
        source = prefill.register([Tensor(start), Tensor(start + SIZE)], LAYOUT)
        offer = prefill.offer(f"key {value}", source, [1])
        decode.claim(f"key {value}", peer, cache, [0]).wait()
        offer.wait()
        source.close()
        seen.append(int(target[1][0].max()))
    return seen


def register_without_a_driver():
    ctypes.CDLL(str(STAND_IN / "lib64/libacl_rt.so"))
    npulink.Endpoint().register([Tensor(1 << 44), Tensor(1 << 45)], LAYOUT)


@pytest.fixture(params=["Ascend910_9382", "Ascend950DT_9591"])
def daemon(request, monkeypatch, tmp_path):
    monkeypatch.setenv("ASCEND_HOME_PATH", str(STAND_IN))
    monkeypatch.setenv("STAND_IN_SOC", request.param)
    monkeypatch.setenv("STAND_IN_FOLDER", str(tmp_path))
    with Daemon("--driver", "ascend") as started:
        yield started


@pytest.mark.parametrize("steps, expected", [
    (hand_over_as_layers_are_computed, (b"token", [[0x0101], [0x0202]])),
    (fail_an_event, npulink.Outcome.CANCELLED),
    (register_again_and_again, [0x0101, 0x0202, 0x0303])])
def test_card_tensors(daemon, tmp_path, steps, expected):
    with Child(daemon) as child:
        assert child.call(steps) == expected
        assert not (tmp_path / "broken").exists()


def test_a_runtime_that_cannot_start_gives_its_own_reason(daemon):
    with Child(daemon, STAND_IN_LACKS="aclInit") as child:
        with pytest.raises(npulink.Error, match="the driver is not loaded"):
            child.call(register_without_a_driver)
