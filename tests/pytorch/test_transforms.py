"""PyTorch's transforms and unusual tensors give what they give with its own convolution."""

import pytest

torch = pytest.importorskip("torch")
ours = pytest.importorskip("dwconv.torch")
theirs = torch.nn.functional
pytestmark = pytest.mark.cpu
OPTIONS = {"stride": (1, 2), "padding": (1, 2), "groups": 4}


def tensors(dtype=torch.float64, channels_last=False):
    torch.manual_seed(0)
    x, *others = (torch.randn(shape, dtype=dtype) for shape in [(2, 4, 5, 4), (4, 1, 3, 3), (4,)])
    x = x.contiguous(memory_format=torch.channels_last) if channels_last else x
    return [each.requires_grad_() for each in (x, *others)]


def tangent_by_func(function, primal):
    return torch.func.jvp(function, (primal,), (primal.cos(),))[1]


def tangent_by_duals(function, primal):
    forward = torch.autograd.forward_ad
    with forward.dual_level():
        return [
            forward.unpack_dual(each).tangent for each in function(forward.make_dual(primal, primal.cos()))
        ]


def batched(function, primal):
    return torch.func.vmap(function)(torch.stack([primal, primal.cos()]))


def gradient_by_func(function, primal):
    return torch.func.grad(lambda x: sum(each.square().sum() for each in function(x)))(primal)


TRANSFORMS = [tangent_by_func, tangent_by_duals, batched, gradient_by_func]


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_a_transform_of_a_backward_pass(transform, channels_last):
    def result(library):
        y = library.conv2d(*(inputs := tensors(channels_last=channels_last)), **OPTIONS)
        return transform(lambda seed: torch.autograd.grad(y, inputs, seed, create_graph=True), y.detach())

    torch.testing.assert_close(result(ours), result(theirs))


@pytest.mark.parametrize("channels_last", [False, True])
def test_batched_second_gradients(channels_last):
    assert torch.autograd.gradgradcheck(
        lambda *inputs: ours.conv2d(*inputs, **OPTIONS),
        tensors(channels_last=channels_last),
        check_batched_grad=True,
        fast_mode=True,
    )


@pytest.fixture(scope="module")
def exported():
    """PyTorch's layer, a converted one as an exported program, and an input."""
    layer, converted, x = (
        torch.nn.Conv2d(4, 4, 3, **OPTIONS),
        torch.nn.Conv2d(4, 4, 3, **OPTIONS),
        torch.randn(2, 4, 5, 4),
    )
    converted.load_state_dict(layer.state_dict())
    program = torch.export.export(ours.convert(converted), (x,))
    assert "dwconv.conv2d" in str(program)
    return layer, program.module(), x


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_a_transform_of_an_exported_program(exported, transform):
    layer, program, x = exported
    torch.testing.assert_close(transform(lambda x: [program(x)], x), transform(lambda x: [layer(x)], x))


def test_an_exported_program_follows_autocast(exported):
    layer, program, x = exported
    with torch.autocast("cpu"):
        assert program(x).dtype == torch.bfloat16
        torch.testing.assert_close(program(x), layer(x))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("place", range(3))
@pytest.mark.parametrize(
    "unusual", [torch._neg_view, lambda x: torch._efficientzerotensor(x.shape, dtype=x.dtype)]
)
def test_tensors_whose_memory_is_not_their_values(unusual, place, dtype):
    inputs = [each.detach() for each in tensors(dtype)]
    inputs[place] = unusual(inputs[place])
    expected = theirs.conv2d(*(each.clone() for each in inputs), **OPTIONS)
    torch.testing.assert_close(ours.conv2d(*inputs, **OPTIONS), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_every_tensor_stays_resizable_as_sharded_training_needs(dtype):
    y = ours.conv2d(*(inputs := tensors(dtype)), **OPTIONS)
    seed = torch.ones_like(y)
    for tensor in [*inputs, y, seed, *torch.autograd.grad(y, inputs, seed)]:
        assert tensor.untyped_storage().resizable()
    inputs[1].untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="its storage was freed"):
        ours.conv2d(*inputs, **OPTIONS)


@pytest.mark.parametrize("rank", [1, 2])
def test_ours_may_replace_pytorchs_function(monkeypatch, rank):
    name, x, weight = f"conv{rank}d", torch.randn(1, 2, *[5] * rank), torch.randn(3, 2, *[3] * rank)
    expected = getattr(theirs, name)(x, weight)
    for module in (theirs, torch):
        monkeypatch.setattr(module, name, getattr(ours, name))
    torch.testing.assert_close(getattr(theirs, name)(x, weight), expected)
