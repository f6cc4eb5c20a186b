"""Sampling many small groups one by one."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from leapnet._mcmc import loop
from leapnet._mcmc.chain import Chain, Update
from leapnet._mcmc.groups import GroupMoves
from leapnet._mcmc.sampler import Compiler, Sampler
from leapnet._options import option_class
from leapnet._typing import Floats


class CountGroups(NamedTuple):
    """Weights from ``first`` on whose likelihoods are Poisson in these counts.

    ``step`` is that of a random walk on their log precision. ``drift`` is the change of all other
    weights for a unit change of log(1 + the groups' variance).
    """

    first: int
    counts: Floats
    step: float
    drift: Floats


@dataclass(frozen=True)
class GroupsHint:
    """The terms whose groups can be moved one by one."""

    terms: list[CountGroups]


@option_class("group_wise")
class GroupWise(Sampler):
    """The moves of ``_mcmc.groups``, for each term in turn. Only plans choose it."""

    def _compile(self, chain: Chain, compiler: Compiler) -> Update:
        hint = compiler.target.hint(GroupsHint) or GroupsHint([])
        return loop.Sequence(
            chain, [GroupMoves(chain, *term) for term in hint.terms], 0, math.inf, 1
        )
