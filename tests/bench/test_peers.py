"""The peers are given leapnet's posteriors, and the report notices when draws differ."""

import numpy as np
import pytest
from scipy import stats

from bench import workloads
from bench.peers import report
from bench.peers.models import Network
from bench.peers.samplers import Run
from leapnet.datasets import make_neal_regression


@pytest.mark.parametrize("via_exp", [False, True])
def test_the_peers_network_has_leapnets_posterior(via_exp):
    X, y = make_neal_regression(30, random_state=0)
    workload = workloads.NetworkWorkload(np.hstack([X, X**2]), y, X, n_hidden=3)
    model, target = Network(workload), workload.target()
    prior, noise = target.prior, target.prior.noise
    groups = prior.group[model.edges[:3]]
    shape = np.append(prior.hyperprior.shape[groups], noise.shape)
    mean = np.append(prior.hyperprior.mean[groups], noise.mean)

    def gap(x):
        weights, learnt = x[:-4], np.exp(x[-4:])
        precisions = prior.hyperprior.mean.copy()
        precisions[groups] = learnt[:3]
        ours = target.likelihood.evaluate(weights, learnt[3:, None])[0]
        ours += stats.norm.logpdf(weights, 0, prior.weight_precisions(precisions) ** -0.5).sum()
        ours += (stats.gamma.logpdf(learnt, shape, scale=mean / shape) + x[-4:]).sum()
        return ours - model.log_density(np, x, via_exp)

    points = model.starts(0) + np.random.default_rng(0).normal(0, 0.5, (4, model.size))
    assert np.ptp([gap(x) for x in points]) < 1e-8


def runs(seeds, shift=0.0, scale=1.0, seconds=1.0):
    workload = workloads.NetworkWorkload(None, None, None, n_hidden=1)

    def record(seed):
        draws = shift + scale * np.random.default_rng(seed).standard_normal((4, 500, 3))
        return report.summarise(Run(draws, seconds, 1000, 0), workload)

    return {seed: record(seed) for seed in seeds}


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, "agrees"),
        ({"shift": 0.3}, "DISAGREES"),
        ({"scale": 1.25}, "DISAGREES"),
        ({"shift": np.array([3, 3, 3, 6])[:, None, None], "scale": 3}, "undecided"),
    ],
)
def test_agreement(change, expected):
    assert report.agreement(runs([0, 1]), runs([2, 3], **change)) == expected


def test_each_quantity_is_judged_by_its_own_mixing():
    ours, stuck = runs([0, 1]), np.zeros((4, 1, 3))
    stuck[:, 0, 0] = [3, 3, 3, 4]
    assert report.agreement(ours, runs([2, 3], shift=stuck)) == "undecided"
    assert report.agreement(ours, runs([2, 3], shift=stuck + np.array([0, 0, 0.3]))) == "DISAGREES"


def test_the_ratio_is_against_the_best_peer():
    peers = {"slow": runs([0], seconds=10), "fast": runs([0], seconds=4)}
    assert report.speed_ratio(runs([0]), peers)[:2] == ("fast", pytest.approx(4))
