"""``offset(x)`` and ``offset(log(x))``: a part of the predictor that is known."""

from dataclasses import dataclass
from typing import Self

from leapnet._additive.formula.expansion import Call
from leapnet._additive.formula.variables import Values, logarithm
from leapnet._additive.terms.base import Term, Training
from leapnet._data.targets import read_numbers
from leapnet._data.vectors import check_same_kind
from leapnet._typing import Floats


@dataclass(frozen=True, eq=False)
class Offset(Term, kind="offset"):
    """A column, or its logarithm. ``is_duration`` tells whether it held durations, if known."""

    is_log: bool
    is_duration: bool | None

    slot = "offset"

    @classmethod
    def learn(cls, call: Call, data: Training) -> Self:
        ((column, is_log),) = call.symbols
        return cls(call.label, call.columns, is_log, data.values.vector(column).is_duration)

    def evaluate(self, values: Values) -> Floats:
        (column,) = self.variables
        vector = values.vector(column)
        if self.is_duration is not None:
            check_same_kind(vector, self.is_duration)
        numbers = read_numbers(vector, "offset")
        return logarithm(numbers, column, values.counted) if self.is_log else numbers
