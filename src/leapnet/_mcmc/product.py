"""Independent targets as one, each sampled by its own sweep."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from leapnet._core.linear import BlockMap
from leapnet._mcmc.chain import Chain, Update
from leapnet._mcmc.prior import Prior
from leapnet._mcmc.sampler import Compiler, Sampler, Step, check_steps
from leapnet._mcmc.sections import Sections, SumLikelihood, section_chain
from leapnet._mcmc.target import Start, Target
from leapnet._model.joining import side_by_side
from leapnet._options import option_class


@dataclass(frozen=True)
class FactorsHint:
    """The targets whose product this one is."""

    targets: Sequence[Target]


def product_target(targets: Sequence[Target]) -> Target:
    """Return the joint posterior of targets that have reports and no noise."""
    reports = [target.report for target in targets if target.report is not None]

    def start(rng: np.random.Generator) -> Start:
        weights, precisions, _ = zip(*(target.start(rng) for target in targets), strict=True)
        return Start(np.concatenate(weights), np.concatenate(precisions))

    parts = [part for report in reports for part in report.parts]
    return Target(
        SumLikelihood(target.likelihood for target in targets),
        side_by_side([target.prior for target in targets]),
        start,
        report=BlockMap(parts, np.concatenate([report.offset for report in reports])),
        hints=(FactorsHint(targets),),
    )


@option_class("by_factor")
class ByFactor(Sampler):
    """A sweep for each factor of a product target. Only plans choose it."""

    def __init__(self, sweeps: Sequence[Sequence[Step]]) -> None:
        self.sweeps = sweeps

    def _check(self) -> None:
        for steps in self.sweeps:
            check_steps(steps)

    def _compile(self, chain: Chain, compiler: Compiler) -> Update:
        if (hint := compiler.target.hint(FactorsHint)) is None:
            raise ValueError("These updates are for another target: this one has no factors.")
        updates = []
        for target, steps in zip(hint.targets, self.sweeps, strict=True):
            inner = Compiler(target)
            inner.errors = compiler.errors
            updates.append(
                inner.sequence(section_chain(chain, target.likelihood, Prior(target.prior)), steps)
            )
            compiler.calls_python |= inner.calls_python
        return Sections(chain, updates)
