"""The convolution and its two gradients as PyTorch operators, on (N, C, H, W) tensors in either format.

Each is linear in both of its tensors, so their gradients are one another, to any order.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from dwconv.torch import fallbacks, passes
from dwconv.torch.tensors import empty, format_of, is_channels_last, new_gradients

PLAIN_TYPES = (Tensor, torch.nn.Parameter)


def result_size(size: int, kernel: int, stride: int, padding: int, dilation: int) -> int:
    return (size + padding - (kernel - 1) * dilation - 1) // stride + 1


def _new_result(x: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Tensor:
    stride, padding, dilation, _ = options
    totals = padding[0] + padding[1], padding[2] + padding[3]
    sizes = map(result_size, x.shape[2:], weight.shape[2:], stride, totals, dilation)
    return empty(x, (x.shape[0], weight.shape[0], *sizes), is_channels_last(x))


def _new_grad_input(gradient: Tensor, weight: Tensor, shape: Sequence[int], *options: Any) -> Tensor:
    return empty(gradient, shape, channels_last=options[-1])


def _new_grad_weights(x: Tensor, gradient: Tensor, shape: Sequence[int], *_: Any) -> tuple[Tensor, Tensor]:
    return new_gradients(x, shape)


def _through_convolution(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    if ctx.last_option is not None:
        raise RuntimeError("dwconv::conv2d has no gradient when it is given an activation")
    (x, weight), needs = ctx.saved_tensors, ctx.needs_input_grad
    # It would be copied twice, or read slowly, if it had stride 0 or the other format.
    last = is_channels_last(x)
    if not fallbacks.is_transformed() and torch._C._has_storage(gradient):
        gradient = gradient.contiguous(memory_format=format_of(last))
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
    of_weight, of_bias = of_weight.to(x.dtype), of_bias.to(x.dtype)
    of_x = grad_input(gradient, of_weight, x.shape, *ctx.window, is_channels_last(x))
    return of_x, convolution(x, of_weight, of_bias, *ctx.window, None), *[None] * 4


def _register(name: str, fake: Callable[..., Any], backward: Callable[..., Any]) -> Any:
    """`name` is that of the pass in `passes` and in `fallbacks`."""
    compute, fallback = getattr(passes, name), getattr(fallbacks, name)
    name = "conv2d" if name == "convolution" else f"conv2d_{name}"
    operator = torch.library.custom_op(f"dwconv::{name}", compute, mutates_args=(), device_types="cpu")
    operator.register_fake(fake)

    def recording(forward: Callable[..., Any]) -> Any:
        class Recorded(torch.autograd.Function):
            @staticmethod
            def forward(ctx: Any, *inputs: Any) -> Any:
                ctx.save_for_backward(*inputs[:2])
                ctx.window, ctx.last_option = inputs[3:6], inputs[-1]
                return forward(*inputs)

        Recorded.backward = staticmethod(backward)
        Recorded._backward_cls.__name__ = f"dwconv_{name}_backward"
        return Recorded.apply

    def below_autograd(*inputs: Any) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return operator(*inputs)

    eager, dispatched = recording(compute), recording(below_autograd)

    # An exported program calls the operator itself, so the choice has to be made inside it too.
    def differentiable(*inputs: Any) -> Any:
        return (fallback if fallbacks.is_transformed() else dispatched)(*inputs)

    _LIBRARY.impl(name, differentiable, "AutogradCPU")

    def call(*inputs: Any) -> Any:
        # The dispatcher takes longer than a small layer, so it is only used where something watches it.
        if torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack():
            return operator(*inputs)
        tensors = [each for each in inputs[:3] if isinstance(each, Tensor)]
        if fallbacks.is_transformed() or not all(map(torch._C._has_storage, tensors)):
            return fallback(*inputs)
        if not all(type(tensor) in PLAIN_TYPES for tensor in tensors):
            return operator(*inputs)
        is_recording = torch.is_grad_enabled() and not torch.is_inference_mode_enabled()
        return (eager if is_recording and any(each.requires_grad for each in tensors) else compute)(*inputs)

    return call


def autocast(tensor: Tensor) -> Tensor:
    return tensor if tensor.dtype == torch.float64 else tensor.to(torch.get_autocast_dtype("cpu"))


def _under_autocast(*inputs: Any) -> Any:
    cast = [autocast(each) if isinstance(each, Tensor) else each for each in inputs]
    with torch.autocast("cpu", enabled=False):
        return torch.ops.dwconv.conv2d(*cast)


_LIBRARY = torch.library.Library("dwconv", "FRAGMENT")
convolution = _register("convolution", _new_result, _through_convolution)
grad_input = _register("grad_input", _new_grad_input, _through_grad_input)
grad_weights = _register("grad_weights", _new_grad_weights, _through_grad_weights)
_LIBRARY.impl("conv2d", _under_autocast, "AutocastCPU")
