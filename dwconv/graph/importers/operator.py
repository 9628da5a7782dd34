"""What the translation of one operator is given, in any format."""

from collections.abc import Sequence
from dataclasses import dataclass

from dwconv.core.errors import ModelError
from dwconv.graph.draft import Draft
from dwconv.graph.importers.reader import Translation
from dwconv.graph.nodes import Value


@dataclass(frozen=True)
class BaseOperator:
    translation: Translation
    inputs: Sequence[Value | None]

    @property
    def graph(self) -> Draft:
        return self.translation.graph

    @property
    def x(self) -> Value:
        return self.input(0)

    def input(self, index: int) -> Value:
        if (value := self.optional(index)) is None:
            raise ModelError(f"input {index} is missing")
        return value

    def optional(self, index: int) -> Value | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def all_inputs(self) -> list[Value]:
        return [self.input(index) for index in range(len(self.inputs))]
