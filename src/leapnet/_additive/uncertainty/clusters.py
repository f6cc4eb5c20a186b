"""Sampling weights and clusters: the sandwich variance, from the clusters' scores."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from leapnet._additive.model import AdditiveModel
from leapnet._additive.uncertainty.adjustment import check_adjustable
from leapnet._data.columns import check_aligned
from leapnet._data.targets import read_groups
from leapnet._memory import row_blocks
from leapnet._options import is_auto
from leapnet._typing import Floats, Integers

FEWEST_CLUSTERS = 15
# In posterior sds. Scores are differences of the rows' log-likelihoods over twice this.
_STEP = 1e-4

# From (points, weights) to the (points, rows) weighted log-likelihoods.
RowTerms = Callable[[Floats], Floats]


def check_robust(robust: Any) -> None:
    """Refuse a bad option."""
    if not (isinstance(robust, bool | np.bool_) or is_auto(robust)):
        raise ValueError(f"robust must be 'auto', True or False, not {robust!r}.")


def read_clusters(
    X: Any,
    cluster: Any,
    robust: Any,
    weight: Floats,
    units: Integers | None,
    is_needed: bool = False,
) -> tuple[Integers | None, Floats]:
    """Return each row's cluster, or None for the plain variance, and the weights to fit with.

    Without ``cluster`` they are the ``units``, or else the rows. Sampling weights get mean one.
    """
    if is_auto(robust):
        robust = is_needed or cluster is not None or (weight % 1).any()
    elif cluster is not None and not robust:
        raise ValueError("cluster= only serves the robust variance. Drop it, or robust=False.")
    if not robust:
        return None, weight
    if cluster is not None:
        check_aligned(X=X, cluster=cluster)
        codes = read_groups(cluster, "cluster", X, weight)[0]
        if units is not None and np.unique([units, codes], axis=1).shape[1] > len(np.unique(units)):
            raise ValueError(
                "Some subjects are in several clusters. A cluster holds whole subjects."
            )
        units = codes
    return np.arange(len(weight)) if units is None else units, weight / weight[weight > 0].mean()


def check_clusters(model: AdditiveModel, cluster: Integers) -> None:
    """Refuse what has no sound robust variance."""
    remedy = "If the weights count rows, and the rows are independent, use robust=False."
    check_adjustable(model, "sampling weights or clusters", remedy)
    count, fewest = len(np.unique(cluster)), max(FEWEST_CLUSTERS, 2 * model.n_linear)
    if count < fewest:
        raise ValueError(
            f"A robust variance needs at least {fewest} clusters or independent rows here, and "
            f"with {count} its intervals would be too narrow. Give few groups a term (1 | g) or a "
            f"category of their own, or use fewer inputs. {remedy}"
        )
    if model.rows.groups.size and np.ptp(model.weight) > 0:
        raise ValueError(
            "Sampling weights cannot go with group terms: a heavy row would count as many in its "
            "group, which biases the groups' sd and every effect. For the population's effects, "
            f"drop the term and pass cluster=. {remedy}"
        )


def cluster_sums(cluster: Integers, coef_prior: str) -> Any:
    """Return the sparse (clusters, rows) matrix that sums each cluster's scores.

    A posterior's sums are scaled up a little, much as Student's t would widen its intervals.
    """
    labels, codes = np.unique(cluster, return_inverse=True)
    factor = 1.0 if coef_prior == "flat" else np.sqrt(len(labels) / max(len(labels) - 3, 1))
    return sparse.csr_array((np.full(len(codes), factor), (codes, np.arange(len(codes)))))


def cluster_scores(terms: RowTerms, sums: Any, centre: Floats, root: Floats) -> Floats:
    """Return the (clusters, directions) slopes of the log-likelihood along a root's rows."""
    scores = np.empty((sums.shape[0], len(root)))
    for some in row_blocks(len(root), sums.shape[1], at_least=4, size=1 << 20):
        above, below = np.split(terms(centre + _STEP * np.vstack([root[some], -root[some]])), 2)
        scores[:, some] = sums @ (above - below).T / (2 * _STEP)
    return scores


def sandwich(
    model: AdditiveModel, terms: RowTerms, cluster: Integers, centre: Floats, root: Floats
) -> Floats:
    """Return the variance of z in ``centre + z @ root``, where a posterior's own would be one.

    That is the prior's curvature, plus the variance of the scores in place of the likelihood's.
    """
    scores = cluster_scores(terms, cluster_sums(cluster, model.coef_prior), centre, root)
    if model.coef_prior == "flat":
        return scores.T @ scores
    kernel, origin = model.kernel_maker()("float64"), centre.copy()
    origin[: model.n_linear] -= model.terms.mean
    slopes = np.array([kernel.evaluate(origin + _STEP * step)[1] for step in root])
    bend = (slopes - kernel.evaluate(origin)[1]) @ root.T / _STEP
    values, axes = np.linalg.eigh(np.eye(len(root)) + (bend + bend.T) / 2)
    return scores.T @ scores + axes * np.maximum(values, 0) @ axes.T


def robust_note(cluster: Integers, weight: Floats, has_prior: bool) -> str:
    """Say what was done."""
    count = len(np.unique(cluster))
    units = "independent rows" if count == len(cluster) else "clusters"
    note = f"Intervals are robust, from the sandwich variance over {count:,} {units}"
    note += ", to which the posterior is rescaled." if has_prior else "."
    return note + " The weights are sampling weights: their scale is no matter." * bool(
        np.ptp(weight)
    )
