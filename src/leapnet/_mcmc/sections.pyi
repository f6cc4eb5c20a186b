from collections.abc import Iterable

from leapnet._core.likelihood import Likelihood
from leapnet._mcmc.chain import Chain, Update
from leapnet._mcmc.prior import Prior

class SumLikelihood(Likelihood):
    def __new__(cls, parts: Iterable[Likelihood]) -> SumLikelihood: ...

class Sections(Update):
    def __init__(self, chain: Chain, updates: Iterable[Update]) -> None: ...

def section_chain(whole: Chain, likelihood: Likelihood, prior: Prior) -> Chain: ...
