"""Sampling with the last weights integrated out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from leapnet._core.likelihood import MarginalLikelihood
from leapnet._mcmc.chain import Chain, Update
from leapnet._mcmc.collapse import Collapsing
from leapnet._mcmc.sampler import Compiler, Sampler, Step, check_steps
from leapnet._options import option_class


@dataclass(frozen=True)
class MarginalHint:
    """The likelihood with its last weights integrated out, with its own guide and hints."""

    likelihood: MarginalLikelihood
    guide: MarginalLikelihood | None
    hints: tuple[object, ...]


@option_class("collapsed")
class Collapsed(Sampler):
    """Steps under a target's marginal, then an exact draw of the weights that it leaves out.

    The marginal depends on the precisions and the noise, so :class:`Gibbs` has no place inside.
    Only plans choose it.
    """

    def __init__(self, updates: Sequence[Step]) -> None:
        self.updates = updates

    def _check(self) -> None:
        check_steps(self.updates)

    def _compile(self, chain: Chain, compiler: Compiler) -> Update:
        if (marginal := compiler.target.hint(MarginalHint)) is None:
            raise ValueError("This target has no weights to integrate out.")
        inner = Compiler(replace(compiler.target, **vars(marginal)))
        return Collapsing(chain, inner.sequence(chain.companion(marginal.likelihood), self.updates))
