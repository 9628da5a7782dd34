"""The convolution and its two gradients as PyTorch operators, on (N, C, H, W) tensors in either format.

Each is linear in both of its tensors, so their gradients are one another, to any order.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from dwconv.torch import passes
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


def _save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.window, ctx.last_option = inputs[3:6], inputs[-1]


def _through_convolution(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    if ctx.last_option is not None:
        raise RuntimeError("dwconv::conv2d has no gradient when it is given an activation")
    (x, weight), needs = ctx.saved_tensors, ctx.needs_input_grad
    # It would be copied twice, or read slowly, if it had stride 0 or the other format.
    last = is_channels_last(x)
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
    of_x = grad_input(gradient, of_weight, x.shape, *ctx.window, is_channels_last(x))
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
        if (
            torch.compiler.is_compiling()
            or torch._C._len_torch_dispatch_stack()
            or not _are_plain(*inputs[:2])
        ):
            return operator(*inputs)
        is_recording = torch.is_grad_enabled() and not torch.is_inference_mode_enabled()
        return Eager.apply(*inputs) if is_recording else compute(*inputs)

    return call


def _are_plain(a: Tensor, b: Tensor) -> bool:
    """Not a subclass, nor batched by `vmap`."""
    has_storage = torch._C._has_storage
    return type(a) in PLAIN_TYPES and type(b) in PLAIN_TYPES and has_storage(a) and has_storage(b)


convolution = _register("conv2d", passes.convolution, _new_result, _through_convolution)
grad_input = _register("conv2d_grad_input", passes.grad_input, _new_grad_input, _through_grad_input)
grad_weights = _register("conv2d_grad_weights", passes.grad_weights, _new_grad_weights, _through_grad_weights)
