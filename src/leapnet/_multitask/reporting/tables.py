"""What a multitask fit tells its user: tables and warnings."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from leapnet._contracts import Fit, Settings
from leapnet._data.messages import listing, warn
from leapnet._multitask.fit import TaskFit
from leapnet._multitask.likelihood.marginal import NOISE_FLOOR
from leapnet._multitask.predicting.posterior import TaskPosterior
from leapnet._multitask.problem import TaskProblem
from leapnet._multitask.reader import INTERCEPT
from leapnet._multitask.reporting.readout import POPULATION, TaskWeights, spreads
from leapnet._results.summary import Summary, check_prob, describe
from leapnet._typing import Booleans, Floats

_MOST_CORRELATIONS = 15
# Correlations rest on as many draws as have this many entries.
_MOST_ENTRIES = 2**20
# A robust standard error is clearly the larger beyond this ratio, and this many of its own sds.
_LEAST_EXCESS, _EXCESS_SDS = 1.15, 3.0
_NO_WEIGHT = 1e-6


def t_interval(mean: Floats, sd: Floats, df: Floats | float, prob: float) -> tuple[Floats, Floats]:
    """Return the central interval of a Student's t of that scale."""
    check_prob(prob)
    reach = -stdtrit(df, (1 - prob) / 2) * sd
    return mean - reach, mean + reach


def weight_names(readout: TaskWeights, inputs: tuple[str, ...]) -> list[str]:
    """Name the weights that a readout gives."""
    if readout.per_input:
        return [INTERCEPT, *inputs]
    units = [f"unit{h}" for h in range(readout.posterior.shared.units.shape[1])]
    return [INTERCEPT] * readout.posterior.model.form.intercept + units


def estimate_table(fit: TaskFit, population: TaskWeights, prob: float) -> Summary:
    """Tabulate the population's mean weights, their errors and their spread between tasks."""
    model, shared, figures = fit.problem.model, fit.tasks.shared, fit.figures
    form, inputs, n_hidden = model.form, fit.problem.reader.encoding.names, shared.units.shape[1]
    by_input, parts = form.free_mean or not form.tanh, population.table_parts()
    names = [name for readout, rows in parts for name in weight_names(readout, inputs)[rows]]
    mean = np.concatenate([readout.means()[0, rows] for readout, rows in parts])
    task_sd = np.concatenate([readout.sds()[0, rows] for readout, rows in parts])
    effects, n_tasks = population.table_effects(), model.rows.n_tasks
    error = spreads(effects[None], fit.mean_covariance)[0]
    df = fit.intervals.widening.effect_df.copy() if fit.intervals else np.full(len(mean), np.inf)
    task_df = max(n_tasks - 1, 1) if fit.intervals else np.inf
    scale = population.lines.target_scales(POPULATION).item()
    notes = [
        _sizes(fit.problem, n_hidden),
        f"Residual sd {scale * np.sqrt(shared.noise):.5g}."
        + f" Sd between occasions {scale * abs(shared.occasion_sd):.5g}."
        * bool(fit.tasks.occasions)
        + f" Log marginal likelihood {figures['log_marginal_likelihood_']:.3f}"
        + ("." if figures["converged_"] else ", not converged."),
        *_correlations(names, parts[0][0].covariance()[None]),
    ]
    if fit.robust_covariance is not None:
        robust = spreads(effects[None], fit.robust_covariance)[0]
        if (larger := _clearly_larger(robust, error, n_tasks)).any():
            error, df = np.where(larger, robust, error), np.where(larger, task_df, df)
            notes.append(_missed_spread(names, larger, "so their sd is from that scatter itself"))
    if form.standardize and names[:1] == [INTERCEPT]:
        # The level that standardising took out is a plain mean over the tasks.
        level_sd = population.lines.level_sds(POPULATION, 0.0)[0]
        error[0] = np.hypot(error[0], level_sd / np.sqrt(min(task_df, n_tasks)))
        df[0] = min(df[0], task_df)
    if not (form.free_mean or form.tanh) and n_hidden < model.rank:
        error = np.full(len(error), np.nan)
        notes.append(
            "With mean='units' these means are confined to the span of the units, which can pull "
            "an effect to zero, so they have no standard errors. For effects, use mean='free'. "
            "task_sd is the spread between tasks."
        )
    else:
        kind = (
            "t interval, which allows for the estimated variances"
            if fit.intervals
            else "Wald interval"
        )
        notes.append(
            f"sd is the standard error of the population's mean, lower and upper are its "
            f"{100 * prob:.10g}% {kind}, and task_sd is the spread between tasks."
            + " They take the units as known."
            * form.tanh
        )
    if by_input:
        notes += _blank_removed_inputs(fit.problem, [mean, error, task_sd])
    if by_input and form.tanh:
        notes.append(
            "The inputs' rows describe the line nearest to the curve on the training rows."
        )
    if fit.has_grown:
        notes.append(
            "The counts and the likelihood include rows added by partial_fit. The shared "
            "parameters and their errors are those of the first fit."
        )
    lower, upper = t_interval(mean, error, df, prob)
    columns = {"mean": mean, "sd": error, "lower": lower, "upper": upper, "task_sd": task_sd}
    if fit.intervals:
        columns["df"] = df
    return Summary("Multitask regression by empirical Bayes", names, columns, notes)


def posterior_table(
    fit: Fit[TaskProblem], population: TaskWeights, prob: float, settings: Settings
) -> Summary:
    """Tabulate the posterior of the population's coefficients, and their spread between tasks."""
    posterior, tasks = fit.posterior, population.posterior
    assert posterior is not None
    readout = population.select(per_input=True)
    names = weight_names(readout, fit.problem.reader.encoding.names)
    line = np.concatenate([posterior["intercept"][..., None], posterior["coef"]], axis=2)
    columns = describe(line, prob, chains=True)
    columns["task_sd"] = np.median(posterior["task_sd"], axis=(0, 1))
    few = fit.draws().thinned(max(_MOST_ENTRIES // (posterior.n_chains * len(names) ** 2), 1))
    noise = describe(posterior["noise_sd"], prob, chains=False)
    notes = [
        _sizes(fit.problem, tasks.shared.units.shape[1]),
        f"Residual sd {noise['mean'][0]:.5g} ({noise['lower'][0]:.5g} to {noise['upper'][0]:.5g}).",
        *_correlations(names, np.concatenate(fit.problem.readout.read("task_cov", few))),
        f"The table has the posterior of the population's mean, with {100 * prob:.10g}% intervals, "
        "and in task_sd the posterior median of the spread between tasks. The priors are weak: in "
        "sds of y, normal with sd 10 for the means, and half-t with scale 2.5 for the spreads.",
    ]
    if (robust := fit.problem.robust_covariance) is not None:
        errors = spreads(readout.effects()[None], robust)[0]
        if (larger := _clearly_larger(errors, columns["sd"], tasks.model.rows.n_tasks)).any():
            notes.append(_missed_spread(names, larger, "so their intervals are too narrow"))
    notes += _blank_removed_inputs(fit.problem, list(columns.values()))
    return Summary("Multitask regression by MCMC", names, columns, notes + fit.notes(settings))


def task_table(
    readout: TaskWeights, names: list[str], labels: NDArray[Any], *, sds: bool
) -> Summary:
    """Tabulate the tasks' posterior means and sds, or else their least-squares weights."""
    columns = dict(zip(names, readout.means().T, strict=True))
    if sds:
        columns |= {f"sd({name})": sd for name, sd in zip(names, readout.sds().T, strict=True)}
    title = f"{'Posterior' if sds else 'Least-squares'} weights of the tasks"
    return Summary(title, labels.tolist(), columns, index_name="task")


def warn_of_weak_data(tasks: TaskPosterior) -> None:
    """Say if the data cannot determine some part of the model."""
    rows, n_weights = tasks.model.rows, len(tasks.shared.prior)
    longest = rows.counts.max() - 1e-9
    if tasks.shared.noise < 2 * NOISE_FLOOR:
        warn(
            f"The model fits the training rows exactly, so the noise sd is held at "
            f"{NOISE_FLOOR**0.5:g} times the size of y and intervals mean little. Check that no "
            "input gives the target away, and that there are more rows than weights; if the "
            "tasks' levels differ a million times more than their rows, use standardize=True."
        )
    if rows.n_tasks == 1:
        warn("There is only one task, so nothing is learned about how tasks differ.")
    elif longest <= 1:
        warn(
            "No task has more than one row, so noise cannot be told from differences in level "
            "between tasks: only predictions for unseen tasks can be trusted. Check task=."
        )
    elif longest <= n_weights and tasks.model.slopes_mimic_noise():
        warn(
            f"No task has more rows than its {n_weights} weights of its own, and all have the same "
            "inputs, so noise cannot be told from differences between tasks. The population's "
            "coefficients hold, but do not trust noise_sd_, task_sd or the tasks' own weights. If "
            "you know that slopes do not differ, leave them out of random; random=[] leaves all."
        )
    if rows.occasion is not None and np.bincount(rows.occasion).max() == 1:
        warn("No occasion has more than one row, so rho_ is arbitrary. Check occasion=.")


def _correlations(names: list[str], covariances: Floats) -> list[str]:
    """Return a note on how the effects correlate between tasks: the median of some draws."""
    sds = np.sqrt(np.maximum(np.diagonal(covariances, axis1=1, axis2=2), 0.0))
    varying = np.flatnonzero(np.all(sds > 0, axis=0))
    first, second = (varying[index] for index in np.triu_indices(len(varying), 1))
    values = np.median(covariances[:, first, second] / sds[:, first] / sds[:, second], axis=0)
    shown = np.sort(np.argsort(-np.abs(values), kind="stable")[:_MOST_CORRELATIONS])
    pairs = "; ".join(f"{names[first[k]]} with {names[second[k]]} {values[k]:.3f}" for k in shown)
    title = "Correlations" if len(shown) == len(values) else "The largest correlations"
    return [f"{title} between tasks: {pairs}."] if pairs else []


def _sizes(problem: TaskProblem, n_hidden: int) -> str:
    model, n_rows = problem.model, problem.reader.n_rows
    total = model.rows.counts.sum()
    rows = f"Rows, counted by weight: {total:,.10g}"
    if n_rows is not None:
        is_weighted = abs(total - n_rows) > 1e-9 * n_rows
        rows = f"Rows: {n_rows:,}" + f", weighted to count as {total:,.10g}" * int(is_weighted)
    kind = "tanh" if model.form.tanh else "linear"
    text = f"Tasks: {model.rows.n_tasks:,}. {rows}. Units: {n_hidden}, {kind}."
    if n_hidden and model.form.shared_inputs:
        names = [problem.reader.encoding.names[k] for k in model.form.shared_inputs]
        text += f" The same in all tasks: {listing(names, 12)}."
    return text


def _clearly_larger(robust: Floats, error: Floats, n_tasks: int) -> Booleans:
    return robust > error * max(_LEAST_EXCESS, 1 + _EXCESS_SDS / np.sqrt(2 * n_tasks))


def _missed_spread(names: list[str], missed: Booleans, consequence: str) -> str:
    return (
        f"The tasks scatter more in {listing(np.array(names, dtype=object)[missed], 12)} than the "
        f"units allow for, {consequence}. Use n_hidden='auto', or a larger number."
    )


def _blank_removed_inputs(problem: TaskProblem, columns: list[Floats]) -> list[str]:
    """Blank, in place, the rows of inputs that centring has removed; return a note if any."""
    removed = np.abs(problem.model.basis[1:]).max(axis=1, initial=0.0) < _NO_WEIGHT
    removed &= ~problem.reader.encoding.constant
    if not (problem.model.form.centers_tasks and removed.any()):
        return []
    for column in columns:
        column[1 : 1 + len(removed)][removed] = np.nan
    return ["Centring each task has removed the inputs that are constant within tasks."]
