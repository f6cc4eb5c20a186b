"""Which plan samples a survival model, and the plan for several causes side by side."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from leapnet._additive.sampling.choosing import plan_sampling
from leapnet._additive.sampling.plan import AdditivePlan
from leapnet._additive.uncertainty.adjustment import adjusted
from leapnet._contracts import Plan
from leapnet._io.tree import Record
from leapnet._mcmc.product import ByFactor, product_target
from leapnet._mcmc.sampler import Step
from leapnet._mcmc.target import Target
from leapnet._survival.fitting.units_plan import UnitsPlan, plan_units
from leapnet._survival.model import SurvivalModel
from leapnet._typing import Floats


@dataclass(frozen=True)
class CausesPlan:
    """A plan for each cause. Their posteriors are independent, so one chain holds them all."""

    parts: list[Plan]

    @property
    def steps(self) -> list[Step]:
        return [ByFactor([part.steps for part in self.parts])]

    @property
    def n_warmup(self) -> int:
        return max(part.n_warmup for part in self.parts)

    @property
    def n_gradients(self) -> int:
        return sum(part.n_gradients for part in self.parts)

    def target(self) -> Target:
        return product_target([part.target() for part in self.parts])

    def locate(self, weights: Floats) -> Floats:
        pairs = zip(self.parts, np.split(weights, len(self.parts)), strict=True)
        return np.concatenate([part.locate(own) for part, own in pairs])

    def record(self) -> Record:
        return {"causes": [part.record() for part in self.parts]}


def make_plan(
    models: Sequence[SurvivalModel],
    sampler: Any,
    dtype: str,
    seed: np.random.SeedSequence,
    n_threads: int,
) -> Plan:
    """Return the plan for one model, or for one for each cause."""
    plan = plan_sampling if models[0].n_hidden == 1 else plan_units
    parts = [adjusted(plan(m, sampler, dtype, seed, n_threads), m.adjustments) for m in models]
    return parts[0] if len(parts) == 1 else CausesPlan(parts)


def stored_plan(models: Sequence[SurvivalModel], record: Record) -> Plan:
    """Return the plan in a record."""
    if "causes" in record:
        pairs = zip(models, record["causes"], strict=True)
        return CausesPlan([stored_plan([model], part) for model, part in pairs])
    plan = (AdditivePlan if models[0].n_hidden == 1 else UnitsPlan).from_record(models[0], record)
    return adjusted(plan, models[0].adjustments)
