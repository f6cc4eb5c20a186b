"""``offset(x)`` and ``offset(log(x))``: a part of the predictor that is known."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from leapnet._additive.formula.expansion import Call
from leapnet._additive.formula.syntax import spelled
from leapnet._additive.formula.variables import Values, logarithm
from leapnet._additive.terms.base import Term, Training
from leapnet._data.messages import refuse
from leapnet._data.oddities import check_numbers
from leapnet._data.targets import read_numbers
from leapnet._data.vectors import check_same_kind
from leapnet._typing import Floats

_WIDEST = 30.0


@dataclass(frozen=True, eq=False)
class Offset(Term, kind="offset"):
    """A column, or its logarithm. ``is_duration`` tells whether it held durations, if known."""

    is_log: bool
    is_duration: bool | None

    slot = "offset"

    @classmethod
    def learn(cls, call: Call, data: Training) -> Self:
        ((column, is_log, _),) = call.symbols
        vector, counted, names = data.values.vector(column), data.share > 0, [column, "offset"]
        term = cls(call.label, call.columns, is_log, vector.is_duration)
        check_numbers(vector.title, names, read_numbers(vector, "offset"), counted, data.trust)
        if (spread := np.ptp(term.evaluate(data.values)[counted])) > _WIDEST:
            message = (
                f"{call.label} is added on the log scale, and spans {spread:.4g}, which would make "
                "some rows' rates 10^13 times the others' or more. For an exposure, write "
                f"offset(log({spelled(column)}))."
            )
            refuse(message, names, data.trust)
        return term

    def evaluate(self, values: Values) -> Floats:
        (column,) = self.variables
        vector = values.vector(column)
        if self.is_duration is not None:
            check_same_kind(vector, self.is_duration)
        numbers = read_numbers(vector, "offset")
        return logarithm(numbers, column, values.counted) if self.is_log else numbers
