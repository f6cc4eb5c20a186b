"""The peers are given leapnet's posteriors, and the report notices when draws differ."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from bench import workloads
from bench.peers import report
from bench.peers.network import Network
from bench.peers.pilot import Pilot, projected_rate
from bench.peers.plans import Plan
from bench.peers.samplers import PEERS, Chain, Peer, Run, Settings
from bench.peers.scores import held_out_scores
from bench.peers.survival import Survival
from leapnet.datasets import make_neal_regression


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

    for kind, metric, general in [
        ("centred", "diagonal", False),
        ("centred", "whitened", True),
        ("non-centred", "diagonal", False),
        ("partial", "whitened", False),
    ]:
        form = model.form(Settings("numpyro", kind, metric), general)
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


@pytest.mark.parametrize("form", ["centred", "non-centred"])
@pytest.mark.parametrize("via_exp", [False, True])
def test_the_peers_network_has_leapnets_posterior(via_exp, form):
    X, y = make_neal_regression(30, random_state=0)
    workload = workloads.NetworkWorkload(np.hstack([X, X**2]), y, X, n_hidden=3)
    model, target = Network(workload), workload.target()
    prior, noise = target.prior, target.prior.noise
    groups = prior.group[model.edges[:3]]
    shape = np.append(prior.hyperprior.shape[groups], noise.shape)
    mean = np.append(prior.hyperprior.mean[groups], noise.mean)

    is_scaled, form = form == "non-centred", model.form(Settings("numpyro", form))

    def gap(x):
        learnt = np.exp(x[-4:])
        sds = np.append(np.repeat(learnt[:3], np.diff(model.edges)) ** (-is_scaled / 2), 1)
        weights = x[:-4] * sds
        precisions = prior.hyperprior.mean.copy()
        precisions[groups] = learnt[:3]
        ours = target.likelihood.evaluate(weights, learnt[3:, None])[0]
        ours += stats.norm.logpdf(weights, 0, prior.weight_precisions(precisions) ** -0.5).sum()
        ours += (stats.gamma.logpdf(learnt, shape, scale=mean / shape) + x[-4:]).sum()
        return ours + np.log(sds).sum() - model.log_density(np, x, form, via_exp)

    points = model.starts(0, form) + np.random.default_rng(0).normal(0, 0.5, (4, model.size))
    assert np.ptp([gap(x) for x in points]) < 1e-8


def runs(seeds, shift=0.0, scale=1.0, seconds=1.0):
    def record(seed):
        draws = shift + scale * np.random.default_rng(seed).standard_normal((4, 500, 3))
        return report.summarise(Run(draws, seconds, 1000, 0), workloads.Workload())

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
    assert report.speed_ratio(runs([0]), peers) == ("fast", pytest.approx((4, 4, 4)))


@pytest.mark.parametrize("shift", [0.3, np.array([-1, -1, 1, 1])[:, None, None]])
def test_there_is_no_ratio_unless_the_best_peer_mixes_and_agrees(shift):
    peers = {"slow": runs([2, 3], seconds=1e4), "fast": runs([2, 3], shift=shift)}
    assert report.speed_ratio(runs([0, 1]), peers) == ("fast", None)


def test_a_report_never_mixes_two_comparisons(tmp_path):
    rows = [("S1", 1, "old peer"), ("S1", 1, "leapnet"), ("S2", 2, "leapnet"), ("S1", 3, "leapnet")]
    records = [{"workload": w, "started": t, "sampler": s, "seed": 0} for w, t, s in rows]
    path = tmp_path / "results.jsonl"
    path.write_text("\n".join(map(json.dumps, records)))
    assert report.read(path, ["S1", "T1"]) == {"S1": {"leapnet": {0: records[3]}}}


def test_the_pilot_finds_each_peers_best_and_keeps_its_trials(tmp_path, monkeypatch):
    def trial(self, settings):
        merit = {"numpyro": 1, "nutpie": 2, "cmdstan": 3}[settings.peer]
        merit *= {"centred": 1, "non-centred": 2, "partial": 3}[settings.form]
        merit *= {"low-rank": 2, "dense": 1.2, "whitened": 1.5}.get(settings.metric, 1)
        return {"merit": merit, "iterations": 1, "gradients": 1, "seconds": 1, "divergences": 0}

    def contenders():
        pilot = Pilot("S1", None, Plan(), tmp_path / "forms.jsonl", 1)
        for peer in PEERS:
            pilot.search(peer)
        return [settings[:3] for settings in pilot.contenders(PEERS, 2, with_unaided=True)]

    expected = [
        ("cmdstan", "partial", "whitened"),
        ("nutpie", "partial", "whitened"),
        ("nutpie", "non-centred", "low-rank"),
    ]
    monkeypatch.setattr(Pilot, "_try", trial)
    assert contenders() == expected
    monkeypatch.delattr(Pilot, "_try")
    assert contenders() == expected


def test_a_pilots_chain_is_not_marked_down_for_being_cut_short():
    def rate(n_kept):
        draws = np.random.default_rng(0).standard_normal((1, n_kept, 1))
        steps = np.repeat([30, 10], [200, n_kept])
        chain = Chain(steps, steps, None, steps.sum() / 1000)
        return projected_rate([chain], draws, workloads.Workload(), Settings("nutpie"), 20_000)

    # Independent draws, at a millisecond a gradient.
    assert [rate(5000), rate(20_000)] == pytest.approx([20_000 / 206] * 2, rel=0.1)
    assert rate(50) == 0


def test_a_peers_run_drops_the_warm_up_and_weighs_its_chains_alike(monkeypatch):
    def kept(*lengths):
        chains = [Chain(np.arange(n), np.ones(n), np.zeros(n), 1.0) for n in lengths]
        return peer.run(chains).draws.tolist()

    monkeypatch.setitem(PEERS, "stub", lambda *_: None)
    model = SimpleNamespace(form=lambda *_: {}, quantities=lambda x, _: x)
    peer = Peer(model, Settings("stub", n_warmup=20), n_draws=4)
    assert kept(24, 6) == [[20, 21, 22, 23], [4, 4, 5, 5]]


def test_the_test_scores_are_those_of_the_mixture_of_draws():
    y, quantities = np.array([0.0, 2.0]), np.array([[[0, 1, 0.5, 9]], [[1, 1, 2.0, 9]]])
    density = (stats.norm.pdf(y, [0, 1], 0.5) + stats.norm.pdf(y, [1, 1], 2)) / 2
    expected = {"log_density": np.log(density).mean(), "rmse": np.sqrt(1.25 / 2)}
    assert held_out_scores(quantities, y) == pytest.approx(expected)
