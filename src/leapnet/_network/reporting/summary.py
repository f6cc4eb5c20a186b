"""The table that a network's ``summary`` shows, and the notes under it."""

import numpy as np
from scipy.special import ndtri

from leapnet._approx.fit import PointFit
from leapnet._approx.gaussian import Gaussian
from leapnet._contracts import Fit, Settings
from leapnet._data.messages import listing
from leapnet._families.student_tiles import LOG_SCALE_FALL, SCATTER_FREEDOM
from leapnet._network.problem import NetworkProblem
from leapnet._network.reporting.readout import NetworkReadout
from leapnet._results.convergence import LIMITS
from leapnet._results.posterior import Posterior
from leapnet._results.summary import check_prob, describe
from leapnet._typing import Floats

_PROBE = 1e-4
_LIKELIHOODS = {
    "student": "Student's t noise with df degrees of freedom; noise_sd is its scale.",
    "lognormal": "Lognormal targets; weights and noise_sd refer to the log of the target.",
    "poisson": "Poisson counts; weights act on the log of the mean.",
    "negative_binomial": (
        "Negative binomial counts, with variance mean + dispersion * mean^2; weights act on the "
        "log of the mean."
    ),
}
_NOTED_FIGURES = (
    "weight_decay_",
    "effective_parameters_",
    "log_evidence_",
    "log_evidence_se_",
    "elbo_",
)


def summary_table(fit: Fit[NetworkProblem], prob: float) -> tuple[list[str], dict[str, Floats]]:
    """Return row labels and columns, from draws or else from a point estimate.

    Only what all of a network's mirror modes agree on is listed, so no hidden unit's weights.
    """
    check_prob(prob)
    readout, source = fit.problem.readout, fit.posterior
    names = ["relevance"] if readout.model.hidden else ["output_biases", "input_weights"]
    names += [name for name in readout.weight_names[2:] if not readout.model.hidden]
    names += readout.noise_names
    if source is not None:
        precisions = readout.parameters.precisions
        names += [
            part.name for part in precisions if not part.index.ndim and np.ptp(source[part.name])
        ]
        parts = [describe(source[name], prob, chains=fit.has_chains) for name in names]
    else:
        assert isinstance(fit, PointFit)
        parts = [wald(readout, fit.estimate.gaussian, name, prob) for name in names]
        source = Posterior(fit.draws(), readout)
    labels = [
        source._label(name, at) for name in names for at in np.ndindex(source[name].shape[2:])
    ]
    return labels, {column: np.concatenate([part[column] for part in parts]) for column in parts[0]}


def summary_notes(
    fit: Fit[NetworkProblem],
    labels: list[str],
    columns: dict[str, Floats],
    prob: float,
    settings: Settings,
) -> list[str]:
    """Return the notes under a table from :func:`summary_table`."""
    model, figures, totals = fit.problem.model, fit.figures, fit.problem.totals
    rows = f"{totals.n_rows:,} rows"
    if totals.weight is not None:
        rows += f" that count as {totals.weight:,.10g}"
    intervals = f"{100 * prob:.6g}% intervals" if "lower" in columns else "Too many for intervals"
    notes = [f"{rows}, {model.n_weights:,} weights. {intervals}.", _prior_in_words(fit)]
    notes += _likelihood_in_words(fit.problem)
    notes += [f"{name} = {figures[name]:.6g}" for name in _NOTED_FIGURES if name in figures]
    if path := figures.get("pruning_path_"):
        notes.append(f"Pruned to {path['n_weights'][path['chosen']]:,} weights.")
    if isinstance(fit, PointFit) and (spread := fit.estimate.gaussian.class_spread) < 1:
        notes.append(
            f"Class probabilities use {spread:.2g} of the Gaussian's width, which is all that the "
            "training classes allow."
        )
    notes += fit.notes(settings)
    if fit.has_chains:
        notes.append("That verdict is on the log-likelihood and on predictions, not on the table.")
        ess = np.minimum(columns["ess_bulk"], columns["ess_tail"])
        if (is_slow := (columns["r_hat"] > LIMITS.r_hat_ceiling) | (ess < LIMITS.ess)).any():
            slow = listing(np.array(labels, dtype=object)[is_slow])
            notes[-1] += f" There, {slow} mixed slowly: call extend before quoting those rows."
    return notes


def _likelihood_in_words(problem: NetworkProblem) -> list[str]:
    likelihood, noise = problem.targets.distribution
    notes = [_LIKELIHOODS[likelihood]] if likelihood in _LIKELIHOODS else []
    if noise == "input":
        form = "" if likelihood == "student" else f"is Student's t({SCATTER_FREEDOM:g}), and "
        notes.append(f"The noise {form}depends on the inputs; noise_sd is its root mean square.")
        if problem.targets.noise_rise == LOG_SCALE_FALL:
            notes[-1] += " It can vary at most 20-fold, lest it vanish on repeated rows."
    if problem.targets.noise_mean is not None:
        notes.append(
            "The noise is skewed, so predictions lie "
            f"{', '.join(f'{each:.2g}' for each in problem.targets.noise_mean)} of its scale above "
            "the network's output, which keeps their mean right."
        )
    if (share := problem.targets.row_share) < 1:
        notes.append(
            f"Copies of a row add no information, so all weights were scaled by {share:.2g}."
        )
    return notes


def _prior_in_words(fit: Fit[NetworkProblem]) -> str:
    """Describe the prior that the fit used, whatever the estimator's options now say."""
    parameters, decay = fit.problem.parameters, fit.figures.get("weight_decay_")
    if decay is not None:
        return "Prior: weight decay, with free biases." if decay else "Prior: none."
    names = parameters.named_precisions
    if not parameters["input_weights"].take(parameters.penalty).all():
        return "Prior: flat on the input weights."
    words = "Gaussian about zero, on a fixed scale"
    for level, owner in (
        ("", "all inputs together"),
        ("unit_", "each input"),
        ("weight_", "each one"),
    ):
        if f"input_weights_{level}precision" in names:
            words = f"shrunk towards zero, on a scale learnt for {owner}"
    return f"Prior: input weights are {words}."


def wald(readout: NetworkReadout, fit: Gaussian, name: str, prob: float) -> dict[str, Floats]:
    """Describe a quantity by its estimate and the delta method."""
    estimate = readout.read(name, fit.centre()).ravel()
    if fit.root is None:
        return {"mean": estimate}
    step = 1.0 if name in readout.weight_names else _PROBE  # weights are linear in the draws
    changes = readout.read(name, fit.probes(step)).reshape(-1, len(estimate)) - estimate
    sd = np.linalg.norm(changes, axis=0) / step
    reach = ndtri((1 + prob) / 2) * sd
    lower = np.maximum(estimate - reach, -np.inf if name in readout.weight_names else 0)
    return {"mean": estimate, "sd": sd, "lower": lower, "upper": estimate + reach}
