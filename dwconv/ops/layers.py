"""Depthwise convolution as layers, which pack their weights once."""

from collections.abc import Callable, Hashable
from typing import Any

from dwconv.core.backend import Constants
from dwconv.core.cache import BoundedCache
from dwconv.core.tensor import Array, Tensor, TensorInfo, join, on_host, split
from dwconv.ops.binding import Parts, constants_for, describe
from dwconv.ops.depthwise import depthwise_conv1d, depthwise_conv2d
from dwconv.ops.options import read_options
from dwconv.ops.plan import Plan
from dwconv.runtime.system import in_forked_child

# Part of every plan's key: a forked child chooses its backend again, since it cannot use OpenCL.
_forks = 0


def _count_fork() -> None:
    global _forks
    _forks += 1


in_forked_child(_count_fork)


class _DepthwiseLayer:
    _operator: Callable[..., Any]

    def __init__(self, weights: Tensor, bias: Tensor | None = None, **options: Any) -> None:
        self._options, self._backend = read_options(type(self)._operator, options)
        self._weights = _own("weights", weights)
        self._bias = None if bias is None else _own("bias", bias)
        self._plans: BoundedCache[tuple[Any, ...], Plan] = BoundedCache(64)
        self._last_plan: Plan | None = None
        self._constants: BoundedCache[Hashable, Constants] = BoundedCache(8)

    def __call__(self, x: Tensor, out: Tensor | None = None) -> Tensor:
        plan = self._last_plan
        if out is not None and plan is not None and (result := plan._run_quickly(x, out)) is not None:
            return result
        values, quant = split("x", x)
        key = (values.shape, values.dtype, quant, type(values), _forks)
        plan = self._plans.get(key) or self._plans.add(key, self._plan((values, quant), values))
        self._last_plan = plan
        return plan._run(values, out)

    def prepare(self, info: TensorInfo | Tensor) -> Plan:
        """Compile and pack now. Given a tensor, it prepares for that tensor's strides and device too."""
        if isinstance(info, TensorInfo):
            return self._plan((info, info.quant), None)
        values, quant = split("info", info)
        return self._plan((values, quant), values)

    def _plan(self, x: Parts, example: Array | None) -> Plan:
        spec = describe(x, self._weights, self._bias, self._options)
        key = (spec.filters, spec.sum_dtype)
        constants = self._constants.get(key) or self._constants.add(
            key, constants_for(spec, self._weights, self._bias)
        )
        return Plan(spec, constants, self._backend, example)

    def __getstate__(self) -> dict[str, Any]:
        """The constructor's arguments, so that a pickle outlives changes to what a layer holds."""
        options = self._options._asdict() | {"backend": self._backend}
        if isinstance(rule := self._options.padding[0], str):
            options["padding"] = rule
        return {"weights": join(*self._weights), "bias": self._bias and join(*self._bias), **options}

    def __setstate__(self, state: dict[str, Any]) -> None:
        _DepthwiseLayer.__init__(self, **state)

    def __repr__(self) -> str:
        weights = self._weights[0]
        return (
            f"{type(self).__name__}(weights={weights.dtype}{list(weights.shape)}, backend={self._backend!r})"
        )


class DepthwiseConv2D(_DepthwiseLayer):
    """`depthwise_conv2d` with its own copy of the weights. It takes the same options, and pickles.

    `layer(x, out=None)` prepares on the first use of each shape.
    """

    _operator = depthwise_conv2d


class DepthwiseConv1D(_DepthwiseLayer):
    """`depthwise_conv1d` with its own copy of the weights. It takes the same options, and pickles."""

    _operator = depthwise_conv1d


def _own(name: str, tensor: Tensor) -> Parts:
    values, quant = split(name, tensor)
    return on_host(values).copy(), quant
