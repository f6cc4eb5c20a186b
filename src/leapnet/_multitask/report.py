"""What a multitask fit tells its user: tables and warnings."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from leapnet._data.messages import warn
from leapnet._multitask.fitting import Search
from leapnet._multitask.likelihood import NOISE_FLOOR
from leapnet._multitask.readout import Readout
from leapnet._multitask.solve import Solver
from leapnet._results.summary import Summary, check_prob
from leapnet._typing import Floats
from leapnet.exceptions import ConvergenceWarning

_INTERCEPT = "(Intercept)"


def normal_interval(mean: Floats, sd: Floats, prob: float) -> tuple[Floats, Floats]:
    """Return the central interval of a normal distribution."""
    check_prob(prob)
    reach = -ndtri((1 - prob) / 2) * sd
    return mean - reach, mean + reach


def weight_names(readout: Readout, inputs: tuple[str, ...]) -> list[str]:
    """Name the weights that a readout gives."""
    if readout.per_input:
        return [_INTERCEPT, *inputs]
    units = [f"unit{h}" for h in range(readout.posterior.shared.units.shape[1])]
    return [_INTERCEPT] * readout.posterior.model.form.intercept + units


def population_table(
    readout: Readout, names: list[str], mean_covariance: Floats, prob: float, notes: list[str]
) -> Summary:
    """Tabulate the population's mean weights, their errors and their spread between tasks."""
    mean, error = readout.means()[0], readout.standard_errors(mean_covariance)
    lower, upper = normal_interval(mean, error, prob)
    columns = {"mean": mean, "sd": error, "lower": lower, "upper": upper}
    legend = (
        f"sd is the standard error of the population's mean, lower and upper are its {prob:.4g} "
        "Wald interval, and task_sd is the spread between tasks."
    )
    return Summary(
        "Multitask regression by empirical Bayes",
        names,
        columns | {"task_sd": readout.sds()[0]},
        [*notes, legend],
    )


def task_table(
    readout: Readout, names: list[str], labels: NDArray[Any], weights: Floats | None
) -> Summary:
    """Tabulate the tasks' posterior means and sds, or else the given weights."""
    columns = dict(zip(names, readout.means(weights).T, strict=True))
    if weights is None:
        columns |= {f"sd({name})": sd for name, sd in zip(names, readout.sds().T, strict=True)}
    title = f"{'Posterior' if weights is None else 'Least-squares'} weights of the tasks"
    return Summary(title, labels.tolist(), columns, index_name="task")


def warn_of_weak_fit(fit: Search, solver: Solver) -> None:
    """Say if the search stopped early, or if the data cannot determine some part of the model."""
    rows = fit.posterior.model.rows
    if not fit.solution.converged:
        warn(
            f"The marginal likelihood was still rising after max_iter={solver.max_iter} steps. "
            "Raise max_iter, or use "
            + ("solver='auto'." if solver.method == "em" else "fewer units."),
            ConvergenceWarning,
        )
    if fit.posterior.shared.noise < 2 * NOISE_FLOOR:
        warn(
            f"The model fits the training rows exactly, so the noise sd is held at "
            f"{NOISE_FLOOR**0.5:g} times the size of y and intervals mean little. Check that no "
            "input gives the target away, and that there are more rows than weights; if the "
            "tasks' levels differ a million times more than their rows, use standardize=True."
        )
    if rows.n_tasks == 1:
        warn("There is only one task, so nothing is learned about how tasks differ.")
    elif rows.counts.max() <= 1 + 1e-9:
        warn(
            "No task has more than one row, so noise cannot be told from differences in level "
            "between tasks: only predictions for unseen tasks can be trusted. Check task=."
        )
    if rows.occasion is not None and np.bincount(rows.occasion).max() == 1:
        warn("No occasion has more than one row, so rho_ is arbitrary. Check occasion=.")
