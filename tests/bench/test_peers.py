"""The peers are given leapnet's posteriors, and no ratio is reported when draws differ."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from bench import workloads
from bench.peers import comparison, pilot, verdicts
from bench.peers.cox import Cox
from bench.peers.mixed import Mixed
from bench.peers.samplers import PEERS, Chain, Peer, Run, Settings
from bench.peers.survival import Survival
from bench.performance import samplers, simulated


def log_jacobian(transform, x, step=1e-5):
    ups, downs = (transform(x + sign * step * np.eye(len(x))) for sign in (1, -1))
    return np.linalg.slogdet((ups - downs) / (2 * step))[1]


@pytest.mark.parametrize("name", ["S1", "S3", "S4", "T1", "T2", "I1-bcdeter"])
def test_every_form_of_the_peers_survival_model_has_leapnets_posterior(name):
    workload = workloads.load(name)
    model = Survival(workload)
    own = workloads.fit(workload, method="map")._fit.problem.model
    likelihood, prior = own.kernel_maker()("float64"), own.coordinates.parameters
    origin = own.coordinates.weights(np.zeros(prior.n_weights))
    to_prior = np.linalg.pinv(own.coordinates.push_forward(np.eye(prior.n_weights)))
    shape, mean = prior.hyperprior.shape, prior.hyperprior.mean

    def ours(x, form):
        weights, logs = np.split(model.parameters(x, form), [own.parameters.n_weights])
        total = likelihood.evaluate(weights)[0] + prior.log_normaliser(np.exp(logs))
        total -= prior.cost((weights - origin) @ to_prior, np.exp(logs))[0]
        total += (stats.gamma.logpdf(np.exp(logs), shape, scale=mean / shape) + logs).sum()
        return total + log_jacobian(lambda x: model.parameters(x, form), x)

    for kind, metric in [
        ("centred", "diagonal"),
        ("centred", "whitened"),
        ("non-centred", "diagonal"),
        ("partial", "whitened"),
    ]:
        form = model.form(Settings("numpyro", kind, metric))
        points = model.starts(0, form) + np.random.default_rng(0).normal(0, 0.2, (4, model.size))
        expected = np.array([ours(x, form) for x in points])
        for variant in model.variants():
            theirs = [model.log_density(np, x, form, **variant) for x in points]
            assert np.ptp(expected - theirs) < 1e-5


def test_the_peers_curves_of_two_units_are_leapnets():
    workload = workloads.load("S4")
    model, fitted = Survival(workload), workloads.fit(workload, n_warmup=5, n_draws=4)
    draws = workloads.Workload.quantities(workload, fitted)
    weights, logs = np.split(draws, [model.n_weights], axis=-1)
    x = np.dstack([(weights - model.mean) @ np.linalg.inv(model.to_model).T, logs])
    curves = model.quantities(x, {"centre": np.zeros(1), "root": np.ones(1)})
    np.testing.assert_allclose(curves, workload.quantities(fitted), atol=1e-6)


def mean_slope(model, form, points, step=1e-5):
    """Return the mean gradient in standard errors. Over a density's own draws it is near zero."""
    shifts = step * np.eye(model.size)
    slopes = [
        [model.log_density(np, x + h, form) - model.log_density(np, x - h, form) for h in shifts]
        for x in points
    ]
    return np.mean(slopes, axis=0) / stats.sem(slopes)


def test_leapnets_draws_come_from_the_peers_cox_density():
    data = workloads.simulated_survival(60, 3)
    data.y["time"] = np.ceil(8 * data.y["time"])
    workload = workloads.CoxWorkload(data.X, data.y)
    model, draws = Cox(workload), np.concatenate(workload.quantities(workloads.fit(workload)))[::4]
    form = model.form(None)
    whitened = np.linalg.solve(form["root"], (draws[:, :-1] * model.scale - form["mode"]).T).T
    points = np.column_stack([whitened, draws[:, -1]])
    assert np.abs(mean_slope(model, form, points)).max() < 4


def test_leapnets_draws_come_from_every_form_of_the_peers_mixed_density():
    workload = simulated.mixed(80).args[0]
    model = Mixed(workload)
    coef, effects = (each[::10] for each in model._draws)
    logs = np.log(np.concatenate(workload.quantities(workloads.fit(workload)))[::10, -1:])
    for kind in model.forms:
        form = model.form(Settings("numpyro", kind))
        raw = effects * np.exp((form["share"] - 1) * logs) + coef @ form["absorbed"].T
        points = (np.hstack([coef, raw, logs]) - form["centre"]) / form["scale"]
        assert np.abs(mean_slope(model, form, points)).max() < 4


def runs(seeds, shift=0.0, scale=1.0):
    draws = (np.random.default_rng(seed).standard_normal((4, 500, 3)) for seed in seeds)
    return [verdicts.summarise(Run(shift + scale * each, 1.0, 1000, 0)) for each in draws]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, None),
        ({"shift": 0.3}, "the posteriors differ"),
        ({"scale": 1.25}, "the posteriors differ"),
        ({"shift": np.array([-1, -1, 1, 1])[:, None, None]}, "the peer did not converge"),
    ],
)
def test_speeds_are_compared_only_if_both_samplers_mix_and_agree(change, expected):
    assert verdicts.objection(runs([0, 1]), runs([2, 3], **change)) == expected


@pytest.mark.parametrize(
    ("nutpie", "expected"),
    [(1.5, ("nutpie", "partial", "low-rank")), (0.5, ("cmdstan", "partial"))],
)
def test_the_pilot_finds_the_best_peer_and_tries_nothing_twice(nutpie, expected):
    def trial(settings):
        tried.append(settings)
        merit = {"numpyro": 1, "nutpie": nutpie, "cmdstan": 2}[settings.peer]
        merit *= {"centred": 1, "non-centred": 2, "partial": 3}[settings.form]
        merit *= {"low-rank": 3, "dense": 1.2, "whitened": 1.5}.get(settings.metric, 1)
        return merit / settings.n_warmup**0.1

    tried = []
    best = pilot.search(Survival.forms[::-1], Survival.metrics[::-1], list(PEERS), trial)
    assert len(set(tried)) == len(tried)
    assert best[: len(expected)] == expected
    assert best.n_warmup == 100


def test_every_compared_workload_has_a_stored_peer():
    forms = json.loads(comparison.FORMS.read_text())
    assert set(forms) == set(samplers.CASES)
    assert {Settings(*form).peer for form in forms.values()} <= set(PEERS)


def test_a_pilots_chain_is_not_marked_down_for_being_cut_short():
    def rate(n_kept):
        draws = np.random.default_rng(0).standard_normal((1, n_kept, 1))
        steps = np.repeat([30, 10], [200, n_kept])
        return pilot.projected_rate(
            [Chain(steps, steps, None, steps.sum() / 1000)], draws, 200, 20_000
        )

    # Independent draws, at a millisecond a gradient.
    assert [rate(5000), rate(20_000)] == pytest.approx([20_000 / 206] * 2, rel=0.1)


def test_a_peers_run_drops_the_warm_up_but_pays_for_it(monkeypatch):
    chain = Chain(np.arange(24), np.ones(24), np.zeros(24), 1.0)
    monkeypatch.setitem(PEERS, "stub", lambda *_: lambda *_: chain)
    model = SimpleNamespace(
        form=lambda _: {}, starts=lambda *_: range(4), quantities=lambda x, _: x
    )
    peer = Peer(model, Settings("stub", n_warmup=20), n_draws=4)
    run = peer.run(peer.chains(0))
    assert (run.draws.tolist(), run.seconds, run.n_gradients) == ([[20, 21, 22, 23]] * 4, 4, 96)
    assert len(peer.chains(0, most_seconds=2.5)) == 2
