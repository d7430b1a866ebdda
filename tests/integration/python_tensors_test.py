"""The package npulink: registering and allocating memory."""

import array
import dataclasses
import gc
import weakref

import npulink
import numpy as np
import pytest
import torch
from python_rig import BLOCKS, LAYOUT, cluster_fixture, pair_fixture  # noqa: F401


def move(pair, source, destination):
    with pair.prefill.register(source) as theirs, pair.decode.register(destination) as ours:
        pair.decode.pull(pair.peer, theirs.id, [1, 2], ours, [3, 0]).wait()


def mapped(address):
    with open("/proc/self/maps") as maps:
        spans = (line.split()[0].split("-") for line in maps if "memfd" in line)
        return any(int(start, 16) <= address < int(end, 16) for start, end in spans)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.int8])
@pytest.mark.parametrize("allocated", [False, True])
def test_torch_tensors_move(pair, dtype, allocated):
    # It starts in the middle of its storage.
    source = torch.arange(120).to(dtype).reshape(2, 4, 3, 5)[1]
    destination = (torch.from_dlpack(pair.decode.allocate((4, 3, 5), dtype)) if allocated
                   else torch.empty_like(source)).zero_()
    move(pair, source, destination)
    assert destination.dtype == dtype
    assert torch.equal(destination[[3, 0]], source[[1, 2]])
    assert not destination[[1, 2]].any()


def test_any_buffer_moves(pair):
    destination = bytearray(4)
    move(pair, array.array("B", [5, 6, 7, 8]), destination)
    assert list(destination) == [7, 0, 0, 6]


def test_numpy_and_torch_view_the_same_allocation(pair):
    tensor = pair.decode.allocate((2, 3), "bfloat16")
    torch.from_dlpack(tensor).fill_(1)
    assert (tensor.shape, tensor.dtype) == ((2, 3), "bfloat16")
    assert np.asarray(tensor).tolist() == [[0x3f80] * 3] * 2


@pytest.mark.parametrize("dtype", [np.float16, np.dtype("int64"), "uint32"])
def test_numpy_sees_the_type(pair, dtype):
    tensor = pair.decode.allocate(5, dtype)
    assert np.asarray(tensor).dtype == np.from_dlpack(tensor).dtype == dtype


@pytest.mark.parametrize("view_of", [np.asarray, torch.from_dlpack])
def test_an_allocation_lasts_as_long_as_its_views(pair, view_of):
    tensor = pair.decode.allocate(4 << 20)
    address = np.asarray(tensor).ctypes.data
    view = view_of(tensor)
    tensor.__dlpack__()
    view[:] = 7
    del tensor
    pair.decode.close()
    gc.collect()
    assert mapped(address) and (view == 7).all()
    del view
    assert not mapped(address)


def test_a_tensor_lasts_as_long_as_it_is_registered(pair):
    tensor = np.ones((4, 8))
    alive = weakref.ref(tensor)
    id = pair.prefill.register(tensor).id
    del tensor
    gc.collect()
    destination = np.zeros((1, 8))
    pair.decode.pull(pair.peer, id, [3], pair.decode.register(destination), [0]).wait()
    assert alive() is not None and destination.all()
    pair.prefill.close()
    assert alive() is None


def test_a_buffer_is_pinned_until_its_cache_closes(pair):
    buffer = bytearray(8)
    with pair.decode.register(buffer), pytest.raises(BufferError):
        buffer.clear()
    buffer.clear()


@pytest.mark.parametrize("tensors, words", [
    (b"1234", "tensor 0 is read-only"),
    ([np.zeros((2, 2)), np.broadcast_to(np.zeros((2, 2)), (2, 2))], "tensor 1 is read-only"),
    (np.zeros((4, 4))[:, ::2], "not contiguous"),
    (np.zeros((4, 4))[::-1], "not contiguous"),
    ([np.zeros((4, 2)), np.zeros((4, 4))[:, :2]], "different distances"),
    (np.zeros((4, 4)).T, "not contiguous"),
    (torch.zeros(4, 4).T, "not contiguous"),
    (torch.zeros(1, 4).expand(4, 4), "not contiguous"),
    (torch.zeros(4, requires_grad=True), "cannot be shared.*detach"),
    (torch.zeros(4, device="meta"), "cannot be shared"),
    (np.array([None, "text"]), "Python objects"),
    (np.zeros((0, 4)), "no blocks"),
    (np.zeros(()), "no blocks"),
    ([], "at least one tensor"),
    ([np.zeros((2, 4)), np.zeros((4, 2))], "tensor 1 has 4 blocks of 16 bytes"),
])
def test_unusable_tensors_are_refused(pair, tensors, words):
    with pytest.raises(npulink.InvalidArgumentError, match=words) as refusal:
        pair.decode.register(tensors)
    # A registered copy would go on serving the bytes of that moment.
    assert "copy" not in str(refusal.value)


def test_what_is_no_tensor_is_refused(pair):
    with pytest.raises(TypeError, match="neither the buffer protocol nor DLPack"):
        pair.decode.register([[1, 2]])


@pytest.mark.parametrize("change, words", [
    ({"layers": 3}, "layers"), ({"head_size": 4}, "head_size"), ({"tp_size": 2}, "tp_size"),
    ({"heads_first": True}, "heads_first"), ({"element_type": "bfloat16"}, "holds float16")])
def test_tensors_must_fit_their_layout(pair, change, words):
    layout = dataclasses.replace(LAYOUT, element_type="float16", block_tokens=2)
    tensors = list(torch.zeros(4, BLOCKS, *layout.block_shape, dtype=torch.float16))
    pair.decode.register(tensors, layout).close()
    with pytest.raises(npulink.InvalidArgumentError, match=words):
        pair.decode.register(tensors, dataclasses.replace(layout, **change))


def fp8(kind):
    """Debian's torch has no fp8, so this is an array of bytes that only names its type."""
    named = type("Fp8", (np.ndarray,), {"dtype": f"torch.float8_{kind}"})
    return lambda shape: np.zeros(shape, np.uint8).view(named)


@pytest.mark.parametrize("make, right, wrong", [
    (lambda shape: np.zeros(shape, np.float16), "fp16", "bf16"),
    (lambda shape: torch.zeros(shape, dtype=torch.bfloat16), "bf16", "half"),
    (fp8("e5m2"), "fp8_e5m2", "float8_e4m3fn"),
    (fp8("e4m3fn"), "torch.float8_e4m3fn", "fp8_e5m2")])
def test_a_type_is_not_taken_for_another_of_its_size(pair, make, right, wrong):
    tensors = [make((BLOCKS, *LAYOUT.block_shape)) for _ in range(4)]
    pair.decode.register(tensors, dataclasses.replace(LAYOUT, element_type=right)).close()
    with pytest.raises(npulink.InvalidArgumentError, match="holds"):
        pair.decode.register(tensors, dataclasses.replace(LAYOUT, element_type=wrong))


@pytest.mark.parametrize("change", [
    {"heads_first": True}, {"element_type": "uint32"}, {"kv_heads": 8, "tp_size": 2},
    {"kv_heads": 2, "head_size": 16}, {"layers": 4, "tensors_per_layer": 1}])
def test_blocks_do_not_move_between_layouts_that_differ(pair, change):
    layout = dataclasses.replace(LAYOUT, **change)
    tensors = np.zeros((4, BLOCKS, *layout.block_shape), np.int32)
    with pair.decode.register(list(tensors), layout) as other:
        with pytest.raises(npulink.InvalidArgumentError, match="layouts differ"):
            pair.decode.pull(pair.peer, pair.source.id, [1], other, [1]).wait()
        with pytest.raises(npulink.InvalidArgumentError, match="layouts differ"):
            pair.decode.push(pair.peer, other, [1], pair.source.id, [1]).wait()
    assert not tensors.any() and pair.computed.all()


@pytest.mark.parametrize("change", [{"layers": 0}, {"tp_rank": 1}, {"tp_size": 3}])
def test_an_impossible_layout_is_refused(change):
    with pytest.raises(npulink.InvalidArgumentError, match=next(iter(change))):
        dataclasses.replace(LAYOUT, **change)


@pytest.mark.parametrize("shape, dtype, error", [
    ((2, 0), "uint8", npulink.InvalidArgumentError), (-1, "uint8", npulink.InvalidArgumentError),
    ((), "uint8", npulink.InvalidArgumentError), (4, "text", npulink.InvalidArgumentError),
    (2**50, "uint8", npulink.ResourceExhaustedError), (1.5, "uint8", TypeError),
    ((2**40, 2**40), "uint8", npulink.ResourceExhaustedError)])
def test_an_impossible_allocation_is_refused(pair, shape, dtype, error):
    with pytest.raises(error):
        pair.decode.allocate(shape, dtype)


def test_a_closed_cache_leaves_the_next_one_of_its_id_alone(pair):
    with pytest.raises(npulink.AlreadyExistsError):
        pair.decode.register(bytearray(1), id=pair.cache.id)
    old = pair.cache
    old.close()
    with pytest.raises(npulink.StateError, match="closed"):
        pair.pull()
    pair.cache = pair.decode.register(list(pair.received), id=old.id)
    old.close()
    pair.pull().wait()
    assert pair.has_only()
