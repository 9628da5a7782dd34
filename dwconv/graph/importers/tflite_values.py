"""A TFLite operator's inputs and options, as Python's values."""

from dataclasses import dataclass
from typing import Any

from dwconv.core.activation import Activation
from dwconv.core.arguments import integer
from dwconv.core.errors import UnsupportedOperatorError
from dwconv.core.quantization import Quantization
from dwconv.core.tensor import TensorInfo
from dwconv.graph.importers import common
from dwconv.graph.importers.common import integers
from dwconv.graph.importers.operator import BaseOperator
from dwconv.graph.nodes import Value

_FUSED = (None, Activation("relu"), common.clamping(-1, 1), Activation("relu6"), Activation("tanh"))


@dataclass(frozen=True)
class Operator(BaseOperator):
    declared: list[TensorInfo]
    options: Any

    @property
    def quant(self) -> Quantization | None:
        return self.declared[0].quant

    @property
    def activation(self) -> Activation | None:
        code = 0 if self.options is None else self.options.FusedActivationFunction()
        if not 0 <= code < len(_FUSED):
            raise UnsupportedOperatorError(f"with fused activation {code}")
        return _FUSED[code]

    @property
    def ending(self) -> dict[str, Any]:
        return {"activation": self.activation} | ({"out_quant": self.quant} if self.quant else {})

    @property
    def window(self) -> dict[str, Any]:
        options = self.options
        padding = ("same", "valid")[integer("padding", options.Padding(), 0, 1)]
        return {"stride": (options.StrideH(), options.StrideW()), "padding": padding}

    def axis(self, index: int) -> int:
        """The one that the input at `index` holds."""
        return int(integers(self.input(index), "axes")[0])

    def relabelled(self) -> Value:
        """x, for an operator that takes its integers to mean what the result's do."""
        if self.quant in (None, self.x.quant):
            return self.x
        return self.graph.reshape(self.x, self.x.shape, out_quant=self.quant)
