"""``offset(x)`` and ``offset(log(x))``: a part of the predictor that is known."""

from dataclasses import dataclass
from typing import Self

from leapnet._additive.formula.expansion import Call
from leapnet._additive.formula.variables import Values, logarithm
from leapnet._additive.terms.base import Term, Training
from leapnet._data.targets import read_numbers
from leapnet._typing import Floats


@dataclass(frozen=True, eq=False)
class Offset(Term, kind="offset"):
    """A column, or its logarithm."""

    is_log: bool

    slot = "offset"

    @classmethod
    def learn(cls, call: Call, data: Training) -> Self:
        return cls(call.label, call.columns, call.symbols[0].is_log)

    def evaluate(self, values: Values) -> Floats:
        (column,) = self.variables
        numbers = read_numbers(values.vector(column), "offset")
        return logarithm(numbers, column, values.counted) if self.is_log else numbers
