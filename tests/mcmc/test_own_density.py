import numpy as np
import pytest

from leapnet.exceptions import ConvergenceWarning, DataWarning
from leapnet.samplers import HMC, NUTS
from leapnet.sweep import Sweep, density_target

SCALES = np.array([1.0, 3.0])


def normal(x):
    return -np.sum((x / SCALES) ** 2) / 2, -x / SCALES**2


@pytest.fixture(scope="module")
def fit():
    target = density_target(normal, lambda rng: rng.normal(size=2), names=["a", "b"])
    return target.fitted(Sweep(target, [NUTS()], n_warmup=100, random_state=0).run(300))


def test_the_summary_has_the_known_moments_and_a_verdict(fit):
    summary = fit.summary()
    assert summary.index == ["a", "b"] and fit.convergence_.status == "converged"
    assert (np.abs(summary["mean"]) < 4 * SCALES / np.sqrt(summary["ess_bulk"])).all()
    assert (np.abs(summary["sd"] / SCALES - 1) < 4 / np.sqrt(2 * summary["ess_tail"])).all()
    assert "Converged" in str(summary)


def test_the_export_has_labels_and_the_log_density(fit):
    pytest.importorskip("xarray")
    tree = fit.to_datatree()
    x = tree["posterior"]["x"]
    assert list(x["coordinate"].values) == ["a", "b"]
    np.testing.assert_allclose(
        tree["sample_stats"]["lp"], -((x / SCALES) ** 2).sum("coordinate") / 2
    )


def test_chains_in_separate_modes_are_unusable_and_the_advice_fits_a_sweep():
    def two_modes(x):
        gap = x - 20 * np.sign(x)
        return -gap @ gap / 2, -gap

    target = density_target(two_modes, [20.0], names=["mu"])
    sweep = Sweep(target, [HMC(3)], n_chains=2, n_warmup=50, random_state=0)
    sweep.chains[1].weights[:] = -20
    with pytest.warns(ConvergenceWarning, match="Run the sweep for") as caught:
        assert target.fitted(sweep.run(50)).convergence_.status == "unusable"
    assert not any(word in str(caught[0].message) for word in ("extend", "prior", "sampler="))


def test_a_run_without_warm_up_warns_once():
    sweep = Sweep(density_target(normal, [0, 0]), [HMC(2)], random_state=0)
    with pytest.warns(ConvergenceWarning, match="n_warmup=500") as caught:
        sweep.run(2)
        sweep.run(2)
    assert len(caught) == 1 and caught[0].filename == __file__


@pytest.mark.parametrize(
    ("density", "start"),
    [
        (normal, [0, 0]),
        (lambda x: (1e9 + normal(x)[0], normal(x)[1]), [0, 0]),
        (lambda x: (-np.cosh(x[0] / 1e4), -np.sinh(x / 1e4) / 1e4), [3e4]),
        (
            lambda x: (
                np.log(x[0] * (1e-4 - x[0])) if 0 < x[0] < 1e-4 else -np.inf,
                1 / x - 1 / (1e-4 - x),
            ),
            [2e-5],
        ),
        (lambda x: (-(x[0] ** 2), [-2 * x[0], 0]), [1, 1]),
    ],
)
def test_right_gradients_pass_at_any_scale(density, start):
    assert density_target(density, start).check_gradient()["agree"].all()


@pytest.mark.parametrize("factor", [-1, 0, 1.01, np.nan])
def test_a_wrong_derivative_is_named_even_if_it_is_right_at_the_start(factor):
    target = density_target(
        lambda x: (normal(x)[0], normal(x)[1] * [1, factor]), [0, 0], names=["a", "b"]
    )
    with pytest.warns(DataWarning, match="coordinates 'b'"):
        check = target.check_gradient()
    assert check["b", "difference"] == pytest.approx(-check["b", "point"] / 9, rel=0.01)


def test_bad_arguments_are_refused():
    with pytest.raises(ValueError, match="2 different labels"):
        density_target(normal, [0, 0], names=["a", "a"])
    with pytest.raises(ValueError, match="shape"):
        density_target(normal, [0, 0]).check_gradient([1])
    with pytest.raises(ValueError, match="support"):
        density_target(lambda x: (-np.inf, x), [0]).check_gradient()
    with pytest.raises(ZeroDivisionError):
        density_target(lambda x: (1 / 0, x), [0]).check_gradient()
