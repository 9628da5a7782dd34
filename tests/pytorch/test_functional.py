"""`dwconv.torch`'s functions against PyTorch's own."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dwconv.cpu.runner import Runner

torch = pytest.importorskip("torch")
ours = pytest.importorskip("dwconv.torch")
theirs = torch.nn.functional
pytestmark = pytest.mark.cpu


def tensors(shape=(2, 4, 7, 6), kernel=(3, 3), multiplier=1, dtype=torch.float32, channels_last=False):
    torch.manual_seed(0)
    filters = shape[-1 - len(kernel)] * multiplier
    x = torch.randn(shape, dtype=dtype)
    if channels_last:
        x = x.movedim(-1 - len(kernel), -1).contiguous().movedim(-1, -1 - len(kernel))
    made = x, torch.randn(filters, 1, *kernel, dtype=dtype), torch.randn(filters, dtype=dtype)
    return [each.requires_grad_() for each in made]


def with_gradients(function, inputs, **options):
    y = function(*inputs, **options)
    return [
        y,
        *torch.autograd.grad(y, inputs, torch.linspace(-1, 1, y.numel(), dtype=y.dtype).reshape(y.shape)),
    ]


def is_ours(y):
    nodes = [y.grad_fn]
    for node in nodes:
        nodes += [each for each, _ in node.next_functions if each is not None]
    return any("dwconv" in node.name() for node in nodes)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@given(st.integers(1, 2), st.integers(1, 2), st.booleans(), st.booleans(), st.data())
def test_results_and_gradients_are_pytorchs(rank, multiplier, channels_last, batched, data):
    kernel, stride, dilation = (data.draw(st.tuples(*[st.integers(1, most)] * rank)) for most in (4, 3, 2))
    padding = data.draw(st.sampled_from([0, 1, (3,) * rank, "valid", "same"]))
    options = {
        "stride": 1 if padding == "same" else stride,
        "padding": padding,
        "dilation": dilation,
        "groups": 5,
    }
    inputs = tensors((2, 5, 9, 11)[1 - batched : 2 + rank], kernel, multiplier, torch.float64, channels_last)
    results = with_gradients(getattr(ours, f"conv{rank}d"), inputs, **options)
    assert is_ours(results[0])
    torch.testing.assert_close(results, with_gradients(getattr(theirs, f"conv{rank}d"), inputs, **options))


@pytest.mark.parametrize("channels_last", [False, True])
def test_gradcheck_to_the_second_order(channels_last):
    def function(*inputs):
        return ours.conv2d(*inputs, stride=(2, 1), padding=1, groups=2)

    inputs = tensors((1, 2, 4, 3), (3, 2), 2, torch.float64, channels_last)
    assert torch.autograd.gradcheck(function, inputs)
    assert torch.autograd.gradgradcheck(function, inputs)


@pytest.mark.parametrize("channels_last", [False, True])
def test_opcheck(channels_last):
    (x, weight, bias), window = tensors(channels_last=channels_last), ([1, 1], [1, 1, 1, 1], [1, 1])
    gradient = torch.randn_like(x, requires_grad=True)
    for name, arguments in {
        "conv2d": (x, weight, bias, *window, None),
        "conv2d_grad_input": (gradient, weight, x.shape, *window, channels_last),
        "conv2d_grad_weights": (x, gradient, weight.shape, *window),
    }.items():
        assert set(torch.library.opcheck(getattr(torch.ops.dwconv, name).default, arguments).values()) == {
            "SUCCESS"
        }


@pytest.mark.parametrize("channels_last", [False, True])
def test_no_tensor_is_copied_and_the_format_is_kept(channels_last):
    inputs = tensors(channels_last=channels_last)
    with mock.patch.object(Runner, "run", autospec=True, side_effect=Runner.run) as run:
        y, of_x, *_ = with_gradients(ours.conv2d, inputs, padding=1, groups=4)
    (_, out, x, *_), (_, backward_out, *_), _ = (call.args for call in run.call_args_list)
    addresses = [array.ctypes.data for array in (x, out, backward_out)]
    assert addresses == [tensor.data_ptr() for tensor in (inputs[0], y, of_x)]
    assert y.stride() == of_x.stride() == inputs[0].stride()


def test_the_stride_0_gradient_of_a_sum():
    inputs = tensors()
    results = [
        torch.autograd.grad(on.conv2d(*inputs, padding=1, groups=4).sum(), inputs) for on in (ours, theirs)
    ]
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast(dtype):
    inputs = tensors()
    with torch.autocast("cpu", dtype):
        results = with_gradients(ours.conv2d, inputs, padding=1, groups=4)
    assert is_ours(results[0])
    assert [each.dtype for each in results] == [dtype, *[torch.float32] * 3]
    rounded = [each.detach().to(dtype).float().requires_grad_() for each in inputs]
    y = theirs.conv2d(*rounded, padding=1, groups=4)
    gradient = torch.linspace(-1, 1, y.numel(), dtype=dtype).reshape(y.shape).float()
    expected = [y, *torch.autograd.grad(y, rounded, gradient)]
    torch.testing.assert_close([each.to(dtype) for each in results], [each.to(dtype) for each in expected])


@pytest.mark.parametrize(
    "arguments",
    [
        lambda x, w: (x, w.expand(4, 4, 3, 3), None, 1, 0, 1, 1),
        lambda x, w: (x.to("meta"), w.to("meta"), None, 1, 0, 1, 4),
        lambda x, w: (x.cfloat(), w.cfloat(), None, 1, 0, 1, 4),
        lambda x, w: (x[:0], w, None, 1, 0, 1, 4),
    ],
    ids=["not depthwise", "another device", "complex", "an empty batch"],
)
def test_the_rest_goes_to_pytorch_unchanged(arguments):
    given = arguments(*tensors()[:2])
    with mock.patch("dwconv.torch.fallbacks.conv2d") as pytorchs:
        assert ours.conv2d(*given) is pytorchs.return_value
    assert all(a is b for a, b in zip(pytorchs.call_args.args, given, strict=True))


@pytest.mark.parametrize(
    "mistake",
    [
        {"stride": 0},
        {"padding": -1},
        {"dilation": 9},
        {"padding": "same", "stride": 2},
        {"bias": torch.ones(3)},
        {"bias": torch.ones(4).double()},
    ],
    ids=str,
)
def test_mistakes_get_pytorchs_errors(mistake):
    messages = []
    for on in (ours, theirs):
        with pytest.raises(RuntimeError) as error:
            on.conv2d(*tensors()[:2], groups=4, **mistake)
        messages.append(str(error.value))
    assert messages[0] == messages[1]


@pytest.mark.parametrize(
    "mistake", [{"groups": 4.0}, {"stride": True}, {"padding": np.ones(2, int)}], ids=str
)
def test_wrong_types_get_pytorchs_errors(mistake):
    with pytest.raises(TypeError, match="conv2d"):
        ours.conv2d(*tensors()[:2], **{"groups": 4} | mistake)


def test_inference_mode_outranks_enable_grad():
    with torch.inference_mode(), torch.enable_grad():
        x, weight = torch.ones(1, 4, 5, 5), torch.ones(4, 1, 3, 3, requires_grad=True)
        torch.testing.assert_close(ours.conv2d(x, weight, groups=4), theirs.conv2d(x, weight, groups=4))


def test_torch_func_transforms():
    x, weight, _ = tensors()
    results = [
        torch.func.jvp(lambda x, on=on: on.conv2d(x, weight, groups=4), (x,), (torch.ones_like(x),))
        for on in (ours, theirs)
    ]
    torch.testing.assert_close(*results)
