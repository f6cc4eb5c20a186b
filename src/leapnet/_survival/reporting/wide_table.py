"""The summary's figures for a model in the span of its rows, without all draws of all inputs."""

import numpy as np
from scipy.special import ndtri, softmax

from leapnet._additive.span import Span
from leapnet._approx.fit import PointFit
from leapnet._contracts import Fit
from leapnet._memory import row_blocks
from leapnet._results.summary import describe
from leapnet._survival.likelihood.exposure import interval_of
from leapnet._survival.predicting.over_draws import Quantiles
from leapnet._survival.problem import SurvivalProblem
from leapnet._threads import one_blas_thread
from leapnet._typing import Floats

_BLOCK_VALUES = 1 << 20
_WORST = {"r_hat": np.fmax, "ess_bulk": np.fmin, "ess_tail": np.fmin}


def wide_sds(fit: Fit[SurvivalProblem]) -> Floats:
    """Return the (causes, linear) sds of one unit's standardised coefficients."""
    problem, draws = fit.problem, fit.draws()
    span, n_linear = problem.model.span, len(problem.design.names)
    assert span is not None
    if isinstance(fit, PointFit):
        roots = problem.readout.model_coef(fit.estimate.gaussian.require_root())
    else:
        roots = _roots(problem.readout.model_coef(draws.weights))
    return _sds(span, roots, problem.model.outside_sds(draws), n_linear)


def describe_wide(
    fit: Fit[SurvivalProblem], coef: Floats, outside_sds: Floats, prob: float
) -> dict[str, Floats]:
    """Return :func:`describe`'s columns, each (sets, linear), per unit of every input.

    ``coef`` is (chain, draw, sets, narrow linear), and ``outside_sds`` (chain, draw, sets).
    """
    span, scale = fit.problem.model.span, fit.problem.design.linear.scale
    assert span is not None
    columns = {
        "mean": span.widen(coef.mean(axis=(0, 1)), len(scale)),
        "sd": _sds(span, _roots(coef), outside_sds, len(scale)),
    }
    for name, narrow in describe(coef, prob, chains=fit.has_chains).items():
        if name not in columns:
            narrow = np.reshape(narrow, list(coef.shape[2:]))
            columns[name] = np.full(columns["mean"].shape, np.nan if name in _WORST else 0.0)
            columns[name][:, span.kept[: narrow.shape[1]]] = narrow
            if name in _WORST:
                columns[name][:, span.wide] = _WORST[name].reduce(narrow[:, span.places], 1)[
                    :, None
                ]
    for k in range(coef.shape[2]):
        ends = _interval(span, coef[:, :, k, span.places], outside_sds[..., k], prob)
        columns["lower"][k, span.wide], columns["upper"][k, span.wide] = ends
    return {name: v if name in _WORST else v / scale for name, v in columns.items()}


def describe_wide_slopes(
    fit: Fit[SurvivalProblem], times: Floats, prob: float
) -> dict[str, Floats]:
    """Return those columns for the log hazard's slopes of several units, input by input."""
    model, draws, scale = fit.problem.model, fit.draws(), fit.problem.design.linear.scale
    assert model.span is not None
    coef, log_hazard = model.split(draws.weights)
    shares = softmax(log_hazard[..., interval_of(times, model.edges)], axis=2).mT
    if fit.posterior is None:
        return {"mean": (model.span.widen((shares @ coef)[0, 0], len(scale)) / scale).T.ravel()}
    outside_sds = np.linalg.norm(shares * model.outside_sds(draws)[:, :, None], axis=-1)
    columns = describe_wide(fit, shares @ coef, outside_sds, prob)
    return {name: values.T.ravel() for name, values in columns.items()}


def _roots(coef: Floats) -> Floats:
    """Return (chain, draw, ...) values as rows whose sum of squares is their covariance."""
    pooled = coef.reshape(-1, *coef.shape[2:])
    return (pooled - pooled.mean(axis=0)) / np.sqrt(len(pooled))


def _sds(span: Span, roots: Floats, outside_sds: Floats, n_linear: int) -> Floats:
    variances = np.zeros((roots.shape[1], n_linear))
    variances[:, span.kept[: roots.shape[2]]] = np.square(roots).sum(axis=0)
    for k, outside in enumerate(np.square(outside_sds).mean(axis=(0, 1))):
        root = roots[:, k, span.places]
        with one_blas_thread():
            inside = np.einsum("ij,ij->i", span.loadings @ (root.T @ root), span.loadings)
        variances[k, span.wide] = inside + outside * span.outside_variances
    return np.sqrt(variances)


def _interval(span: Span, inside: Floats, outside_sds: Floats, prob: float) -> Floats:
    """Return the (2, wide) ends. Each input is taken alone, so one set of scores serves all."""
    size = outside_sds.size
    scores = np.random.default_rng(span.entropy).permutation(ndtri((np.arange(size) + 0.5) / size))
    draws = np.vstack([inside.reshape(size, -1).T, scores * outside_sds.ravel()])
    loadings = np.column_stack([span.loadings, np.sqrt(span.outside_variances)])
    reduce = Quantiles((1 - prob) / 2, (1 + prob) / 2)
    with one_blas_thread():
        blocks = row_blocks(len(loadings), size, size=_BLOCK_VALUES)
        return np.vstack([reduce(loadings[inputs] @ draws) for inputs in blocks]).T
