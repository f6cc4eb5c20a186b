"""An exact sampler whose warm-up begins on mini-batches."""

from leapnet._mcmc.batches import BatchedStart
from leapnet._mcmc.chain import Chain, Update
from leapnet._mcmc.dynamics import Dynamics
from leapnet._mcmc.sampler import Compiler, Sampler, WeightSampler
from leapnet._options import option_class


@option_class("batched_warm_up")
class BatchedWarmUp(Sampler):
    """``n_steps`` of ``_mcmc.batches`` in the first ``share`` of warm-up, and then ``update``.

    Only plans choose it.
    """

    def __init__(
        self,
        update: WeightSampler,
        n_batches: int,
        n_steps: int,
        share: float,
        least_precision: float = 0.0,
    ) -> None:
        self.update = update
        self.n_batches = n_batches
        self.n_steps = n_steps
        self.share = share
        self.least_precision = least_precision

    def _compile(self, chain: Chain, compiler: Compiler) -> Update:
        exact = self.update._compile(chain, compiler)
        assert isinstance(exact, Dynamics)
        batches = compiler.batches(self.n_batches)
        return BatchedStart(chain, exact, batches, self.n_steps, self.share, self.least_precision)
