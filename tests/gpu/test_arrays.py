"""Device arrays: the caller's own queues, buffers and views, and the events that order work on them."""

import numpy as np
import pyopencl as cl
import pytest

import dwconv
from dwconv.gpu import to_device, to_host
from dwconv.gpu.runtime.stream import stream_for
from tests.data import VIEWS, mapped
from tests.gpu.devices import new_queue, plain, upload
from tests.oracle import assert_correct, assert_identical

COMPLETE = cl.command_execution_status.COMPLETE


@pytest.fixture(scope="module")
def queue():
    return new_queue()


@pytest.fixture
def gate(queue):
    """An event that holds work back until the test completes it."""
    event = cl.UserEvent(queue.context)
    yield event
    if event.command_execution_status != COMPLETE:
        event.set_status(COMPLETE)


def view_of(array, shape, offset, strides=None):
    return cl.array.Array(
        array.queue, shape, array.dtype, data=array.base_data, offset=offset, strides=strides
    )


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("dtype", ["float16", "int8"])
def test_a_tensor_comes_back_as_it_went(dtype, view):
    _, x, _ = plain(dtype=dtype)
    assert_identical(to_host(to_device(mapped(x, VIEWS[view]))), x)


def test_to_device_copies_only_between_contexts(queue):
    _, x, _ = plain()
    first, beside, elsewhere = to_device(x, queue), cl.CommandQueue(queue.context), new_queue()
    assert to_device(first) is first
    assert to_device(first, beside).base_data is first.base_data
    moved = to_device(first, elsewhere)
    assert moved.context == elsewhere.context
    assert_identical(to_host(moved), x)


@pytest.mark.parametrize("backend", ["auto", "prefer-gpu", "gpu"])
@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_the_result_stays_on_the_callers_queue(queue, dtype, backend):
    _, x, arguments = plain(dtype=dtype)
    y = dwconv.depthwise_conv2d(**arguments | {"x": upload(queue, x)}, backend=backend)
    assert getattr(y, "values", y).queue == queue
    assert_correct(to_host(y), **arguments)


def test_weights_may_be_on_the_device(queue):
    _, _, arguments = plain()
    moved = {name: upload(queue, arguments[name]) for name in ("x", "weights", "bias")}
    assert_correct(dwconv.depthwise_conv2d(**arguments | moved).get(), **arguments)


def test_views_are_read_and_written_in_place(queue):
    layer, x, arguments = plain()
    wide = upload(queue, np.pad(x[:, ::-1], [(0, 0), (0, 0), (1, 2), (4, 4)], constant_values=np.nan))
    whole = upload(queue, np.full((2, 6, 7, 16), 5, np.float32))
    layer(wide[:, ::-1, 1:-2, 4:-4], out=whole[..., 4:12])
    result = whole.get()
    assert_correct(result[..., 4:12], **arguments)
    assert (np.delete(result, np.s_[4:12], -1) == 5).all()


def test_elements_need_not_be_aligned(queue):
    layer, x, arguments = plain()
    raw = upload(queue, np.frombuffer(b"\0" + x.tobytes() + b"\0" * 3, np.float32))
    assert_correct(layer(view_of(raw, x.shape, 1)).get(), **arguments)


@pytest.mark.parametrize("alias", ["the same array", "a shifted view", "a sub-buffer"])
def test_out_may_overlap_x(queue, alias):
    layer, x, arguments = plain((2, 16, 16, 8))
    shift = queue.device.mem_base_addr_align // 8
    whole = upload(queue, np.concatenate([x.ravel(), np.zeros(shift, np.float32)]))
    source = view_of(whole, x.shape, 0)
    out = {
        "the same array": source,
        "a shifted view": view_of(whole, x.shape, shift),
        "a sub-buffer": cl.array.Array(queue, x.shape, x.dtype, data=whole.data[shift : shift + x.nbytes]),
    }[alias]
    assert_correct(to_host(layer(source, out=out)), **arguments)


def test_a_chain_neither_waits_nor_allocates(queue, gate):
    layer, x, arguments = plain()
    start, pool = to_device(x, queue), stream_for(queue).pool

    def chain():
        y = start
        for _ in range(30):
            y = layer(y)
        return y

    expected = chain().get()
    held = pool.managed_bytes
    start.add_event(gate)
    result = chain()
    assert result.events[-1].command_execution_status != COMPLETE
    assert pool.managed_bytes == held
    assert len(result.events) == 1
    gate.set_status(COMPLETE)
    assert_identical(result.get(), expected)
    assert_correct(layer(start).get(), **arguments)


def test_work_waits_for_a_write_to_x_on_another_queue(queue, gate):
    layer, values, arguments = plain()
    x, other = upload(queue, np.zeros_like(values)), cl.CommandQueue(queue.context)
    layer(x).finish()
    x.add_event(cl.enqueue_copy(other, x.data, values, wait_for=[gate], is_blocking=False))
    y = layer(x)
    queue.flush()
    other.flush()
    gate.set_status(COMPLETE)
    assert_correct(y.with_queue(other).get(), **arguments)


@pytest.mark.parametrize("held", ["x", "out"])
def test_both_arrays_wait_for_and_carry_the_launch(queue, gate, held):
    layer, x, arguments = plain()
    arrays = {"x": upload(queue, x), "out": upload(queue, x)}
    layer(**arrays).finish()
    arrays[held].add_event(gate)
    layer(**arrays)
    (launch,) = arrays["out"].events
    assert arrays["x"].events == [launch]
    assert launch.command_execution_status != COMPLETE
    gate.set_status(COMPLETE)
    assert_correct(arrays["out"].get(), **arguments)


def test_a_block_in_use_on_another_queue_is_not_overwritten(queue, gate):
    layer, values, arguments = plain()
    x, zeros = to_device(values, queue), to_device(np.zeros_like(values), queue)
    layer(x).finish()
    x.add_event(gate)
    y, block = layer(x.with_queue(cl.CommandQueue(queue.context))), x.data.int_ptr
    del x
    reusers = [layer(zeros) for _ in range(8)]
    assert block in [array.data.int_ptr for array in reusers]
    queue.flush()
    gate.set_status(COMPLETE)
    assert_correct(y.get(), **arguments)


def test_a_chain_on_an_out_of_order_queue(queue):
    layer, x, _ = plain()
    unordered = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
    results = []
    for y in (upload(queue, x), upload(cl.CommandQueue(queue.context, properties=unordered), x)):
        for _ in range(10):
            y = layer(y)
        results.append(y.get())
    assert_identical(*results)


def test_an_empty_batch(queue):
    layer, x, _ = plain((0, 6, 7, 8))
    y = layer(to_device(x, queue))
    assert to_host(layer(y, out=y)).shape == x.shape


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda x, out: (x, out.get()), TypeError, "out must be a device array"),
        (lambda x, out: (x.get(), out), TypeError, "out must be a NumPy array"),
        (lambda x, out: (x, out[:1]), ValueError, "out must have the result's shape"),
        (lambda x, out: (x, out.view(np.int32)), TypeError, "out must have the result's dtype"),
        (lambda x, out: (x.with_queue(None), out), ValueError, "x must have a queue"),
        (lambda x, out: (upload(new_queue(), x.get()), out), ValueError, "one OpenCL context"),
        (lambda x, out: (view_of(x, x.shape, 16), out), ValueError, "x must lie within its buffer"),
        (lambda x, out: (x, view_of(out, out.shape, 16)), ValueError, "out must lie within its buffer"),
    ],
)
def test_bad_arrays_are_refused_and_out_is_untouched(queue, change, error, message):
    layer, x, _ = plain()
    x, out = upload(queue, x), upload(queue, x)
    before = layer(x, out=out).get()
    out.set(before + 1)
    with pytest.raises(error, match=message):
        layer(*change(x, out))
    assert_identical(out.get(), before + 1)


def test_the_cpu_refuses_a_device_array(queue):
    _, x, arguments = plain()
    with pytest.raises(ValueError, match="to_host"):
        dwconv.cpu.depthwise_conv2d(**arguments | {"x": upload(queue, x)})


def test_a_device_array_of_the_other_byte_order_is_refused(queue):
    layer, x, _ = plain()
    with pytest.raises(TypeError, match="x must have the host's byte order"):
        layer(cl.array.to_device(queue, x.astype(x.dtype.newbyteorder())))


def test_to_device_refuses_what_is_no_queue():
    with pytest.raises(TypeError, match=r"queue must be a pyopencl\.CommandQueue"):
        to_device(np.zeros(3), "gpu")


def test_a_view_of_shared_virtual_memory_comes_back(queue):
    if not getattr(queue.device, "svm_capabilities", 0):
        pytest.skip("this device has no shared virtual memory")
    values = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    array = cl.array.to_device(queue, values, allocator=cl.tools.SVMAllocator(queue.context, queue=queue))
    for index in (np.s_[1, 1], np.s_[:, ::-1, 1:3]):
        np.testing.assert_array_equal(dwconv.gpu.to_host(array[index]), values[index], strict=True)
