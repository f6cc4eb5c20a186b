from dataclasses import replace

import numpy as np
import pytest

from leapnet._mcmc.sweep import Sweep
from leapnet._mcmc.target import Start
from leapnet._network.mcmc.plan import plan_network
from leapnet.priors import NetworkPrior
from leapnet.samplers import HMC, Gibbs, Interweave
from tests.mcmc.joint import LIMIT, draw_precisions, largest_drift
from tests.network.cases import DISTRIBUTIONS, family_case, twin_distribution

PRIOR = NetworkPrior(
    *("1:6", "1:6", "1:6", "x0.7:6", 0.5, "1:6"), direct_weights="0.3:6:6", noise_weights="x0.5:6"
)


def drift(options, noise_error=1.0):
    """Test a family, with a direct path, under the target that a fit would make."""
    model, *_ = family_case(options, n_rows=10, prior=PRIOR)
    prior, size = model.parameters, model.n_real
    learnt, first = prior.hyperprior.is_learnt, model.n_weights - 6

    def replicate(rng):
        precisions = draw_precisions(prior.hyperprior, rng)
        weights = rng.normal(size=prior.n_weights) / np.sqrt(precisions[prior.group])
        noise = np.diag(rng.gamma(prior.noise.shape) / prior.noise.shape * prior.noise.mean)
        values = twin_distribution(model, weights, noise * noise_error).rvs(random_state=rng)
        data = replace(model, targets=np.hstack([values, model.targets[:, 2:]]), weight=np.ones(10))
        target = plan_network(data, "auto", "float64").target()
        target = replace(target, start=lambda _: Start(weights, precisions, noise))
        steps = [Gibbs(), Interweave(3), HMC(10, 0.2, window=2, retries=2)]
        draws = Sweep(target, steps, n_chains=1, random_state=rng).run(30)

        def functions(weights, precisions, noise, log_likelihood):
            logs = np.log([*precisions[learnt], *noise.diagonal()])
            return np.hstack([logs, weights[first:], weights[first:] ** 2, log_likelihood])

        fit = target.likelihood.evaluate(weights, noise if size else None)[0]
        parts = (draws.weights, draws.precisions, draws.noise, draws.statistics["log_likelihood"])
        after = map(functions, *(part[0] for part in parts))
        return functions(weights, precisions, noise, fit), np.mean(list(after), axis=0)

    return largest_drift(replicate, 300, seed=0)


@pytest.mark.parametrize("options", DISTRIBUTIONS.values(), ids=DISTRIBUTIONS)
def test_each_family_keeps_the_joint_distribution(options):
    assert drift(options) < LIMIT


@pytest.mark.slow
def test_a_wrong_scale_of_students_noise_is_caught():
    assert drift(DISTRIBUTIONS["student"], noise_error=1.5) > LIMIT
