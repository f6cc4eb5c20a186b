"""Whether a new run can start from an earlier one."""

from dataclasses import replace
from typing import Any

import numpy as np

from leapnet._contracts import Problem
from leapnet._data.messages import warn
from leapnet._runs.identity import changed_options
from leapnet._runs.run import Run
from leapnet._runs.warm_start import WarmStart, tuning_of
from leapnet.exceptions import ResumeWarning

# These change neither the posterior nor the number of chains.
_FREE_OPTIONS = {"warm_start", "n_warmup", "thin", "dtype", "sampler"}
# Of the smaller table. A chain that has adapted to other data can be worse than a cold one.
_LEAST_COMMON = 0.5


def warmed(problem: Problem, run: Run, earlier: Problem, last: Run | None) -> Run:
    """Return the run with a warm start from ``last``, a run on ``earlier``, or say why not."""
    start = _warm_start(problem, run, earlier, last)
    if isinstance(start, WarmStart):
        return replace(run, warm_start=start)
    warn(
        f"warm_start=True cannot use the last fit, because {start}. The chains start afresh, with "
        "a full warm-up.",
        ResumeWarning,
    )
    return run


def _warm_start(problem: Problem, run: Run, earlier: Problem, last: Run | None) -> WarmStart | str:
    if not earlier.has_rows:
        return "it was saved without its training rows: save it with save(path, data=True)"
    if last is None or not last.position.n_draws:
        return "it has no chains that finished their warm-up"
    if changed := [name for name in changed_options(last, run) if name not in _FREE_OPTIONS]:
        return f"{' and '.join(changed)} changed"
    if _layout(problem) != _layout(earlier):
        return "the inputs, the targets or the shapes of the parameters differ"
    draws, n_old, n_new, n_common = problem.carried(earlier, last.draws.select(slice(-1, None)))
    if n_common < _LEAST_COMMON * min(n_old, n_new):
        return f"only {n_common:,.0f} of its {n_old:,.0f} rows are in the new data"
    tunings = [tuning_of(state) for state in last.position.states or [{}] * run.n_chains]
    points = replace(draws, values=np.array(draws.values))  # not a view of the earlier table
    return WarmStart(points, tunings, 1 - n_common / max(n_old, n_new))


def _layout(problem: Problem) -> list[Any]:
    """Return the shape of every parameter, and the labels that are names and not numbers."""
    parameters = problem.parameters
    inputs = problem.fitted_attributes().get("feature_names_in_", ())
    return [list(inputs), len(parameters.noise.shape), parameters.n_precisions] + [
        (
            block.name,
            block.index.shape,
            [list(block.axes.get(axis, ())) for axis in ("input", "output")],
        )
        for block in parameters.blocks
    ]
