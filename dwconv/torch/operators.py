"""The convolution and its two gradients as PyTorch operators, on (N, C, H, W) tensors in either format.

Each is linear in both of its tensors, so their gradients are one another, to any order.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

import dwconv
from dwconv.core.threads import suggest_threads


def _is_channels_last(x: Tensor) -> bool:
    return bool(x.stride(1) == 1 and x.shape[1] > 1 and x.shape[2] * x.shape[3] > 1)


def _empty(like: Tensor, shape: Sequence[int], channels_last: bool) -> Tensor:
    order = torch.channels_last if channels_last else torch.contiguous_format
    return torch.empty(shape, dtype=like.dtype, device=like.device, memory_format=order)


def _array(tensor: Tensor, channels_last: bool = False) -> Any:
    """Of the same memory."""
    if tensor.dtype == torch.bfloat16:
        import ml_dtypes  # which takes long, and few need

        array = tensor.detach().view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    else:
        array = tensor.numpy(force=True)
    return array.transpose(0, 2, 3, 1) if channels_last else array


def _options(
    stride: Sequence[int], padding: Sequence[int], dilation: Sequence[int], channels_last: bool
) -> dict[str, Any]:
    suggest_threads(torch.get_num_threads())
    return {
        "stride": stride,
        "padding": (padding[:2], padding[2:]),
        "dilation": dilation,
        "layout": "NHWC" if channels_last else "NCHW",
        "weights_layout": "torch",
        "backend": "cpu",
    }


def result_size(size: int, kernel: int, stride: int, padding: int, dilation: int) -> int:
    return (size + padding - (kernel - 1) * dilation - 1) // stride + 1


def _new_result(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    activation: str | None,
) -> Tensor:
    totals = padding[0] + padding[1], padding[2] + padding[3]
    sizes = map(result_size, x.shape[2:], weight.shape[2:], stride, totals, dilation)
    return _empty(x, (x.shape[0], weight.shape[0], *sizes), _is_channels_last(x))


def _convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    activation: str | None,
) -> Tensor:
    """`padding` is (top, bottom, left, right). With an `activation` there is no gradient."""
    y, last = _new_result(x, weight, bias, stride, padding, dilation, activation), _is_channels_last(x)
    dwconv.depthwise_conv2d(
        _array(x, last),
        _array(weight),
        None if bias is None else _array(bias),
        **_options(stride, padding, dilation, last),
        activation=activation,
        out=_array(y, last),
    )
    return y


def _new_grad_input(
    gradient: Tensor,
    weight: Tensor,
    shape: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    channels_last: bool,
) -> Tensor:
    return _empty(gradient, shape, channels_last)


def _grad_input(
    gradient: Tensor,
    weight: Tensor,
    shape: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    channels_last: bool,
) -> Tensor:
    result = _empty(gradient, shape, channels_last)
    out, options = _array(result, channels_last), _options(stride, padding, dilation, channels_last)
    dwconv.depthwise_conv2d_grad_input(
        _array(gradient, channels_last), _array(weight), out.shape, **options, out=out
    )
    return result


def _new_grad_weights(
    x: Tensor,
    gradient: Tensor,
    shape: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
) -> tuple[Tensor, Tensor]:
    dtype = torch.promote_types(x.dtype, torch.float32)
    return x.new_empty(shape, dtype=dtype), x.new_empty(shape[:1], dtype=dtype)


def _grad_weights(
    x: Tensor,
    gradient: Tensor,
    shape: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
) -> tuple[Tensor, Tensor]:
    (weight, bias), last = (
        _new_grad_weights(x, gradient, shape, stride, padding, dilation),
        _is_channels_last(x),
    )
    options = _options(stride, padding, dilation, last)
    dwconv.depthwise_conv2d_grad_weights(
        _array(x, last), _array(gradient, last), shape, **options, out=(weight.numpy(), bias.numpy())
    )
    return weight, bias


def _save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.window, ctx.last_option = inputs[3:6], inputs[-1]


def _through_convolution(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    if ctx.last_option is not None:
        raise RuntimeError("dwconv::conv2d has no gradient when it is given an activation")
    (x, weight), needs = ctx.saved_tensors, ctx.needs_input_grad
    # It would be copied twice, or read slowly, if it had stride 0 or the other format.
    last = _is_channels_last(x)
    gradient = gradient.contiguous(memory_format=torch.channels_last if last else torch.contiguous_format)
    of_x = grad_input(gradient, weight, x.shape, *ctx.window, last) if needs[0] else None
    of_weight, of_bias = (
        grad_weights(x, gradient, weight.shape, *ctx.window) if needs[1] or needs[2] else (None, None)
    )
    return of_x, of_weight if needs[1] else None, of_bias if needs[2] else None, *[None] * 4


def _through_grad_input(ctx: Any, of_result: Tensor) -> tuple[Tensor | None, ...]:
    gradient, weight = ctx.saved_tensors
    of_gradient = convolution(of_result, weight, None, *ctx.window, None)
    return of_gradient, grad_weights(of_result, gradient, weight.shape, *ctx.window)[0], *[None] * 5


def _through_grad_weights(ctx: Any, of_weight: Tensor, of_bias: Tensor) -> tuple[Tensor | None, ...]:
    x, gradient = ctx.saved_tensors
    of_x = grad_input(gradient, of_weight, x.shape, *ctx.window, _is_channels_last(x))
    return of_x, convolution(x, of_weight, of_bias, *ctx.window, None), *[None] * 4


def _register(
    name: str, compute: Callable[..., Any], fake: Callable[..., Any], backward: Callable[..., Any]
) -> Any:
    operator = torch.library.custom_op(f"dwconv::{name}", compute, mutates_args=(), device_types="cpu")
    operator.register_fake(fake)
    operator.register_autograd(backward, setup_context=_save)

    class Eager(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *inputs: Any) -> Any:
            _save(ctx, inputs, None)
            return compute(*inputs)

    Eager.backward, Eager._backward_cls.__name__ = staticmethod(backward), f"dwconv_{name}_backward"

    def call(*inputs: Any) -> Any:
        # The dispatcher takes longer than a small layer, so it is only used where something watches it.
        if torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack() or not is_plain(*inputs[:2]):
            return operator(*inputs)
        is_recording = torch.is_grad_enabled() and not torch.is_inference_mode_enabled()
        return Eager.apply(*inputs) if is_recording else compute(*inputs)

    return call


def is_plain(*tensors: Tensor) -> bool:
    """Not a subclass, nor batched by `vmap`."""
    return all(
        type(tensor) in (Tensor, torch.nn.Parameter) and torch._C._has_storage(tensor) for tensor in tensors
    )


convolution = _register("conv2d", _convolution, _new_result, _through_convolution)
grad_input = _register("conv2d_grad_input", _grad_input, _new_grad_input, _through_grad_input)
grad_weights = _register("conv2d_grad_weights", _grad_weights, _new_grad_weights, _through_grad_weights)
