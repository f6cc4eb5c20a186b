"""``(1 | g)`` and ``(0 + x | g)``: an effect for each level of a column, under a learnt sd."""

from dataclasses import dataclass
from hashlib import blake2b
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from leapnet._additive.formula.expansion import Call
from leapnet._additive.formula.syntax import spelled
from leapnet._additive.formula.variables import Values
from leapnet._additive.terms.base import Term, Training
from leapnet._data.labels import as_read, label_text
from leapnet._data.moments import center_and_scale
from leapnet._data.targets import match_groups, read_groups
from leapnet._data.vectors import Vector
from leapnet._typing import Booleans, Floats, Integers
from leapnet.priors import Gamma


@dataclass(frozen=True, eq=False)
class Groups(Term, kind="|"):
    """Each level's effect multiplies 1, or the column ``slope`` less ``origin``, over ``scale``."""

    column: str
    levels: NDArray[Any]
    scale: float
    slope: str | None
    origin: float

    slot = "groups"

    @classmethod
    def learn(cls, call: Call, data: Training) -> Self:
        assert call.group is not None
        _, levels = read_groups(data.values.vector(call.group), "group", weight=data.share)
        variables = (call.group, *call.columns)
        if not call.symbols:
            return cls(call.label, variables, call.group, levels, 1.0, None, 0.0)
        (slope,), values = call.columns, data.values.of(call.symbols[0].column)
        if values.shape[1] > 1:
            raise data.formula.error(
                call.at,
                f"A slope needs numbers or two levels, but {spelled(slope)} has "
                f"{values.shape[1] + 1} levels. Give each indicator its own column and term.",
            )
        # Two levels lie on either side of the pivot, so that neither is special.
        origin = 0.0 if data.source.vector(slope).levels is None else 0.5
        mean, sd, constant = center_and_scale(values - origin, data.share)
        scale = float(np.hypot(mean, sd * ~constant)[0]) or 1.0
        return cls(call.label, variables, call.group, levels, scale, slope, origin)

    def evaluate(self, values: Values) -> tuple[Integers, Floats, Integers]:
        """Return the rows' ``groups``, ``slopes`` and ``new_groups``."""
        vector = values.vector(self.column)
        codes = match_groups(vector, self.levels, "group")
        slopes = np.ones(len(codes)) if self.slope is None else values.of(self.slope)[:, 0]
        return codes, (slopes - self.origin) / self.scale, _label_keys(vector, codes < 0)

    @property
    def size(self) -> int:
        return len(self.levels)

    @property
    def name(self) -> str:
        return f"(1 | {self.label})" if self.slope is None else f"(0 + {self.label})"

    @property
    def prior(self) -> Gamma:
        return Gamma(0.5, 0.02)


def _label_keys(vector: Vector, wanted: Booleans) -> Integers:
    """Return a hash of the wanted rows' labels. As in matching, 12 is 12.0 but not "12"."""
    if not wanted.any():
        return np.zeros(len(wanted), dtype=np.int64)
    labels = vector.as_labels()
    assert labels.levels is not None
    keys = np.zeros(len(labels.levels), dtype=np.int64)
    for code in np.unique(labels.values[wanted]):
        label = as_read(labels.levels[code])
        text = ascii((isinstance(label, str), label_text(label)))
        keys[code] = int.from_bytes(blake2b(text.encode(), digest_size=7).digest(), "little")
    return keys[labels.values]
