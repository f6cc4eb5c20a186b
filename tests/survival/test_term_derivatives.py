import numpy as np
import pytest

from leapnet._additive.fitting.cost import Cost
from leapnet._approx.curvature import ArrowCurvature
from leapnet._model.arrow import Arrow
from leapnet.priors import Normal, SurvivalPrior
from tests.kernels.term_twin import log_hazards, log_likelihood, overlaps
from tests.survival.simulated import central_differences
from tests.survival.trials import EXACT, VISITS, problem_of, terms_of, trial

COMMON = "arm + s(age) + tv(sex) + offset(known) + "
# Each formula, and the shape of its Hessian's blocks once any are worth having.
FORMULAS = {
    "offset(known)": (0, 1),
    "arm * sex + strata(site)": (3, 4),
    COMMON + "strata(site) + (1 | count)": (3, 4),
    COMMON + "strata(site) + (1 | count) + (1 | centre) + (0 + dose | centre)": (8, 2),
    "sex + (1 | centre)": (8, 1),
}


def cost_at_a_point(formula, outcome):
    prior = SurvivalPrior(terms={"sex": Normal(0.4, 0.5)} if "sex" in formula else None)
    outcome = outcome | {"entry": "entry", "sample_weight": "count"}
    model = problem_of(trial(60), outcome, formula=formula, intervals=4, prior=prior).model
    cost = Cost(model)
    start = cost.start()
    return cost, start + np.random.default_rng(0).normal(0, 0.2, len(start))


def arrow_at(cost, point):
    return cost.expand(point)[2].arrow(cost.local)


def dense(arrow):
    matrix = np.zeros((len(arrow.dense) + arrow.local.size,) * 2)
    matrix[np.ix_(arrow.dense, arrow.dense)] = arrow.corner
    for index, cross, block in zip(arrow.local, arrow.cross, arrow.blocks, strict=True):
        matrix[np.ix_(index, arrow.dense)], matrix[np.ix_(arrow.dense, index)] = cross, cross.T
        matrix[np.ix_(index, index)] = block
    return matrix


@pytest.fixture(params=[False, True], ids=["corner", "blocks"])
def has_blocks(request, monkeypatch):
    monkeypatch.setattr("leapnet._additive.model.FEW_WEIGHTS", 1 if request.param else 1000)
    return request.param


@pytest.mark.parametrize("outcome", [EXACT, VISITS], ids=["exact", "visits"])
@pytest.mark.parametrize("formula", FORMULAS)
def test_the_cost_is_the_twins_and_its_hessian_is_its_differences(formula, outcome, has_blocks):
    cost, point = cost_at_a_point(formula, outcome)
    model, own = cost.model, cost.model.outcome
    assert cost.local.shape == (FORMULAS[formula] if has_blocks else (0, 1))
    weights = cost.coordinates.weights(point)
    data = (model.inputs, own.entry, own.exit, own.event, own.weight, model.edges)
    twin = log_likelihood(weights, *data, terms_of(model, model.rows) | {"upper": own.upper})
    assert cost.evaluate(point)[0] == pytest.approx(-twin, rel=1e-12)
    np.testing.assert_allclose(cost.coordinates.locate(weights), point, atol=1e-10)
    differences = central_differences(lambda at: cost.evaluate(at)[1], point)
    np.testing.assert_allclose(dense(arrow_at(cost, point)), differences, atol=1e-6)


@pytest.mark.parametrize("formula", FORMULAS)
def test_the_gaussian_expectation_is_the_lognormal_mean(formula, has_blocks):
    cost, mean = cost_at_a_point(formula, EXACT)
    model, outcome = cost.model, cost.model.outcome
    arrow = arrow_at(cost, mean).plus_diagonal(np.full(len(mean), 2.0))
    gaussian, terms = ArrowCurvature(arrow), terms_of(model, model.rows)

    def twin(point):
        return log_hazards(cost.coordinates.weights(point), model.inputs, model.n_cells, terms)

    slopes = central_differences(twin, mean, step=1.0)
    variances = np.einsum("ark,ab,brk->rk", slopes, np.linalg.inv(dense(arrow)), slopes)
    expected = np.exp(twin(mean) + variances / 2) * outcome.weight[:, None]
    expected *= overlaps(outcome.entry, outcome.exit, model.edges)
    at_exit = np.eye(model.n_cells)[np.searchsorted(model.edges, outcome.exit) - 1]
    events = at_exit * (outcome.weight * outcome.event)[:, None]

    value, gradient, hessian = cost.averaged(mean, gaussian)
    assert value == pytest.approx(expected.sum() - np.vdot(events, twin(mean)), rel=1e-10)
    np.testing.assert_allclose(gradient, np.tensordot(slopes, expected - events), atol=1e-8)
    squares = np.einsum("ark,rk,brk->ab", slopes, expected, slopes)
    np.testing.assert_allclose(hessian.whole(), squares, atol=1e-8)


@pytest.mark.parametrize("formula", list(FORMULAS)[1:])
def test_the_draws_of_the_gaussian_have_the_inverse_curvature(formula, has_blocks):
    cost, mean = cost_at_a_point(formula, EXACT)
    arrow = arrow_at(cost, mean).plus_diagonal(np.full(len(mean), 2.0))
    precisions = np.ones(cost.model.parameters.n_precisions)
    gaussian = cost.gaussian(mean, ArrowCurvature(arrow), precisions)
    slopes = central_differences(cost.coordinates.weights, mean, step=1.0)
    covariance = slopes.T @ np.linalg.inv(dense(arrow)) @ slopes
    sds = np.sqrt(covariance.diagonal())
    np.testing.assert_allclose(gaussian.sds(), sds, rtol=1e-8)
    draws = gaussian.draws(0, 1, 10_000).weights[0]
    # Each element has a standard error of at most sqrt(2 / 10,000).
    assert abs((np.cov(draws.T) - covariance) / np.outer(sds, sds)).max() < 0.06


def random_arrow(n_blocks, side, n_dense, rng):
    order = rng.permutation(n_blocks * side + n_dense) if n_blocks else np.arange(n_dense)
    corner, blocks = rng.normal(size=(n_dense, n_dense)), rng.normal(size=(n_blocks, side, side))
    return Arrow(
        order[:n_dense],
        order[n_dense:].reshape(n_blocks, side),
        corner + corner.T,
        rng.normal(size=(n_blocks, side, n_dense)),
        blocks + blocks.mT,
    )


@pytest.mark.parametrize("shape", [(0, 1, 3), (5, 1, 2), (4, 3, 5), (1, 4, 1)])
def test_arrow_algebra_equals_dense_algebra(shape):
    rng = np.random.default_rng(0)
    indefinite = random_arrow(*shape, rng)
    assert ArrowCurvature(indefinite).indefinite
    vector = rng.normal(size=len(dense(indefinite)))
    diagonal = rng.uniform(30, 40, len(vector))
    arrow = (indefinite + indefinite * 0.5).plus_diagonal(diagonal)
    matrix = 1.5 * dense(indefinite) + np.diag(diagonal)
    np.testing.assert_allclose(arrow @ vector, matrix @ vector)

    factor, inverse = ArrowCurvature(arrow), np.linalg.inv(matrix)
    assert not factor.indefinite
    assert factor.log_determinant == pytest.approx(np.linalg.slogdet(matrix)[1])
    np.testing.assert_allclose(factor.solve(vector), inverse @ vector)
    np.testing.assert_allclose(factor.variances, inverse.diagonal())

    np.testing.assert_allclose(dense(arrow.without_negative_curvature()), matrix, atol=1e-10)
    assert np.linalg.eigvalsh(dense(indefinite.without_negative_curvature()))[0] > -1e-8
