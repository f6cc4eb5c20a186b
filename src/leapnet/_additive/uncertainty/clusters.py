"""Sampling weights and clusters: the sandwich variance, from the clusters' scores.

The posterior is rescaled to it, after Williams and Savitsky (arXiv 1807.11796). A sandwich fails
where a few clusters decide an estimate, so there the posterior keeps at least its own width.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from leapnet._additive.model import AdditiveModel
from leapnet._additive.uncertainty.adjustment import check_adjustable, spectral
from leapnet._data.columns import check_aligned
from leapnet._data.targets import read_groups
from leapnet._memory import row_blocks
from leapnet._options import is_auto
from leapnet._typing import Floats, Integers

FEWEST_CLUSTERS = 15
# In posterior sds. Scores are differences of the rows' log-likelihoods over twice this.
_STEP = 1e-4
# A curved term's design effect is that of its first columns. Two terms' may differ so much.
_PROBES, _UNLIKE = 4, 4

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

    Without ``cluster`` they are the ``units``, or else the rows. Sampling weights get mean one over
    those, however many rows each has.
    """
    if is_auto(robust):
        robust = is_needed or cluster is not None or (weight % 1).any()
    elif cluster is not None and not robust:
        raise ValueError("cluster= only serves the robust variance. Drop it, or robust=False.")
    if not robust:
        return None, weight
    own = np.arange(len(weight)) if units is None else units
    sizes = np.bincount(own, weight > 0)
    mean = np.mean(np.bincount(own, weight)[sizes > 0] / sizes[sizes > 0])
    if cluster is not None:
        check_aligned(X=X, cluster=cluster)
        codes = read_groups(cluster, "cluster", X, weight)[0]
        if units is not None and np.unique([units, codes], axis=1).shape[1] > len(np.unique(units)):
            raise ValueError(
                "Some subjects are in several clusters. A cluster holds whole subjects."
            )
        own = codes
    return own, weight / mean


def fewest_clusters(model: AdditiveModel) -> int:
    """Return the number that a robust variance needs."""
    return max(FEWEST_CLUSTERS, 2 * model.n_linear)


def check_clusters(model: AdditiveModel, cluster: Integers) -> None:
    """Refuse what has no sound robust variance."""
    remedy = "If the weights count rows, and the rows are independent, use robust=False."
    check_adjustable(model, "sampling weights or clusters", remedy)
    count, fewest = len(np.unique(cluster)), fewest_clusters(model)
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
    Maximum likelihood has the plain sandwich of R's ``coxph``.
    """
    scores = cluster_scores(terms, cluster_sums(cluster, model.coef_prior), centre, root)
    if model.coef_prior == "flat":
        return scores.T @ scores
    seen, prior = scores.T @ scores, np.eye(len(root)) - _curvature(model, centre, root)
    lacking = _least_variance(model, cluster, centre, root, seen) - seen
    variance = seen + spectral(lacking, lambda x: x.clip(0)) + spectral(prior, lambda x: x.clip(0))
    if model.rows.groups.size:
        # A group's effect follows its few clusters, whose scores then say nothing of its error. So
        # neither the shared weights nor the effects, given those, get less than their own variance.
        axes = np.linalg.qr(root[:, : model.layout.groups.start], mode="complete")[0]
        for own in np.hsplit(axes, [model.layout.groups.start]):
            variance += own @ spectral(own.T @ variance @ own, lambda x: (1 - x).clip(0)) @ own.T
    return variance


def design_effect(
    model: AdditiveModel, terms: RowTerms, cluster: Integers, centre: Floats
) -> float:
    """Return how many times the likelihood overstates what the rows say of its curved terms.

    Their smoothness is learnt, so it would follow the clusters' noise unless the weights shrink.
    """
    blocks = model.terms.of_kind("inputs") + model.terms.of_kind("varying")
    sums, effects = cluster_sums(cluster, "flat"), {}
    for block in blocks * (not model.rows.groups.size):  # Group terms take up that noise.
        directions = np.eye(len(centre))[model.parameters[block.name].index.ravel()[:_PROBES]]
        if (information := np.trace(_curvature(model, centre, directions))) > 0:
            effect = np.square(cluster_scores(terms, sums, centre, directions)).sum() / information
            effects[block.name] = max(float(effect), 1.0)
    most, least = (pick(effects, key=effects.__getitem__, default="") for pick in (max, min))
    if effects and effects[most] > _UNLIKE * effects[least]:
        raise ValueError(
            f"The clusters leave {most} {effects[most]:.0f} times less information than "
            f"independent rows would, but not {least}. No one robust fit smooths both rightly. "
            "Give the clusters a term (1 | g) in place of cluster=, or make one of these linear."
        )
    return effects.get(most, 1.0)


def _origin(model: AdditiveModel, centre: Floats) -> Floats:
    """The kernel counts the coefficients from their prior mean."""
    return centre - np.pad(model.terms.mean, (0, len(centre) - model.n_linear))


def _curvature(model: AdditiveModel, centre: Floats, directions: Floats) -> Floats:
    kernel, origin = model.kernel_maker()("float64"), _origin(model, centre)
    slopes = np.array([kernel.evaluate(origin + _STEP * step)[1] for step in directions])
    bend = (kernel.evaluate(origin)[1] - slopes) @ directions.T / _STEP
    return (bend + bend.T) / 2


def _least_variance(
    model: AdditiveModel, cluster: Integers, centre: Floats, root: Floats, seen: Floats
) -> Floats:
    """Return a floor for the scores' variance: the model's own, where few clusters decide.

    The fit follows those, so their scores are small. For a level of one row they are zero.
    """
    kernel = model.kernel_maker()("float64", by_cell=model.needs_cells)
    curvature: Any = model.expand(kernel, _origin(model, centre), None, 1).curvature
    by_row = np.maximum(curvature.by_row, 1e-300)
    by_row = by_row if model.is_sum_over_rows else by_row[np.argsort(curvature.order)]
    axes, triangle = np.linalg.qr(root[:, model.layout.inputs])
    rows, stratum = model.inputs @ triangle.T, model.rows.stratum_codes
    shares = sparse.csr_array(
        (by_row / np.bincount(stratum, by_row)[stratum], (stratum, np.arange(len(rows))))
    )
    rows = (rows - (shares @ rows)[stratum]) * np.sqrt(by_row[:, None])
    # Risk sets and groups take up more than those means, and no leverage is above one.
    rows = rows @ spectral(rows.T @ rows, lambda x: x.clip(1) ** -0.5)
    order, sizes = np.argsort(cluster, kind="stable"), np.bincount(cluster)
    leverage = np.zeros((len(triangle),) * 2)  # One over the number of clusters that decide.
    for size in np.unique(sizes[sizes > 0]):
        own = rows[order[sizes[cluster[order]] == size]].reshape(np.sum(sizes == size), size, -1)
        cubes = own @ own.mT @ own if size < len(leverage) else own @ (own.mT @ own)
        leverage += np.tensordot(own, cubes, ([0, 1], [0, 1]))
    if not model.noise:  # Or of events, as for a level that has none.
        leverage += rows.T * (np.vecdot(rows, rows) * model.weight / by_row) @ rows
    # The clusters' dependence is taken to be the largest that any direction shows.
    excess = np.linalg.eigvalsh(seen)[-1] / np.average(model.weight, weights=by_row)

    def root_of_share(leverage: Floats) -> Floats:
        share = np.clip(4 * (leverage - 1 / FEWEST_CLUSTERS), 0, 1)
        return np.sqrt(share + max(excess - 1, 0) * share**3)

    rows = rows @ spectral(leverage, root_of_share)
    return axes @ (rows.T * model.weight @ rows) @ axes.T


def robust_note(cluster: Integers, weight: Floats, has_prior: bool) -> str:
    """Say what was done."""
    count = len(np.unique(cluster))
    units = "independent rows" if count == len(cluster) else "clusters"
    note = f"Intervals are robust, from the sandwich variance over {count:,} {units}"
    note += ", to which the posterior is rescaled." if has_prior else "."
    return note + " The weights are sampling weights: their scale does not matter." * bool(
        np.ptp(weight)
    )
