"""How often the multitask model's default 95% intervals hold the truth.

    python -m bench.multitask_coverage [--replicates 200] [CELL ...]

The truths are fixed, and not drawn from the prior. Each cell has inputs that vary within tasks,
with a mean slope of 0.5, and a treatment of every other task, with an effect of 0.3.
"""

import argparse
import time
import warnings
from typing import Any, NamedTuple

import numpy as np

from leapnet import MultitaskRegressor


class Cell(NamedTuple):
    """A design. The slopes vary with this sd along ``rank`` directions; noise and levels have 1."""

    n_tasks: int
    n_rows: int
    n_slopes: int
    sd: float
    rank: int | None = None
    occasion: bool = False
    options: tuple[tuple[str, Any], ...] = ()


ESTIMATE = (("method", "empirical_bayes"),)
# With many slopes the default run takes ten times as long, for the same posterior. So
# short a run always warns.
SHORT = (("n_chains", 1), ("n_warmup", 100), ("n_draws", 300))
CELLS = {
    "4": Cell(4, 10, 1, 0.5),
    "4-occasions": Cell(4, 10, 1, 0.5, occasion=True),
    "4-estimated": Cell(4, 10, 3, 0.5, options=ESTIMATE),
    "8-ten": Cell(8, 20, 10, 0.3, options=SHORT),
    "20-short": Cell(20, 5, 6, 0.5, rank=2, options=SHORT),
    "8-ten-occasions": Cell(8, 30, 10, 1.0, occasion=True),
    "10-wide": Cell(10, 30, 15, 0.3, rank=10),
    "24-weak": Cell(24, 10, 2, 0.2),
    "25-weak": Cell(25, 10, 2, 0.2),
    "25-ten-strong": Cell(25, 30, 10, 1.0),
    "35-ten": Cell(35, 20, 10, 0.3),
    "100-ten-weak": Cell(100, 20, 10, 0.1),
    "100-low-rank": Cell(100, 20, 10, 0.5, rank=2),
    "140-short": Cell(140, 5, 10, 0.5),
    "300-faint": Cell(300, 10, 1, 0.12),
}


def replicate(cell: Cell, seed: int) -> list[float]:
    """Return the coverage of the effects between and within tasks, own slopes and own means."""
    rng, n_tasks, width = np.random.default_rng(seed), cell.n_tasks, cell.n_slopes
    task, week = np.divmod(np.arange(n_tasks * cell.n_rows), cell.n_rows)
    axes = np.linalg.qr(rng.normal(size=(width, width)))[0][: cell.rank]
    slopes = 0.5 + cell.sd * rng.normal(size=(n_tasks, len(axes))) @ axes
    level = (rng.normal(size=n_tasks) + 0.3 * (np.arange(n_tasks) % 2))[task]
    level += cell.occasion * rng.normal(size=cell.n_rows)[week]
    old, new = rng.normal(size=(2, len(task), width))
    y = level + np.sum(old * slopes[task], axis=1) + rng.normal(size=len(task))
    labels = {"task": task, "occasion": week if cell.occasion else None}
    model = MultitaskRegressor(random_state=seed, progress=False, **dict(cell.options))
    table = model.fit(np.column_stack([old, task % 2]), y, **labels).summary()
    truth = np.append(np.full(width, 0.5), 0.3)
    covered = (table["lower"][1:] < truth) & (truth < table["upper"][1:])
    own, names = model.task_weights(per_input=True), table.index[1:-1]
    scores = [(own[name] - slopes[:, j]) / own[f"sd({name})"] for j, name in enumerate(names)]
    some, mean = week < 2, level + np.sum(new * slopes[task], axis=1)
    labels = {name: None if codes is None else codes[some] for name, codes in labels.items()}
    rows = np.column_stack([new, task % 2])[some]
    lower, upper = model.predict_interval(rows, 0.95, noise=False, **labels)
    inside = (lower < mean[some]) & (mean[some] < upper)
    parts = [covered[-1], covered[:-1], np.abs(scores) < 1.96, inside, hasattr(model, "posterior_")]
    return [float(np.mean(part)) for part in parts]


def main() -> None:
    """Print a line for each cell."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cells", nargs="*", default=list(CELLS), metavar="CELL")
    parser.add_argument("--replicates", type=int, default=200)
    arguments = parser.parse_args()
    print("cell             between  within  slopes   means sampled  warnings  seconds a fit")
    for name in arguments.cells:
        started = time.process_time()
        with warnings.catch_warnings(record=True) as heard:
            warnings.simplefilter("always")
            found = [replicate(CELLS[name], seed) for seed in range(arguments.replicates)]
        seconds = (time.process_time() - started) / len(found)
        shares = "".join(f"{share:8.1%}" for share in np.mean(found, axis=0))
        print(f"{name:16}{shares}{len(heard):10}{seconds:15.2f}", flush=True)


if __name__ == "__main__":
    main()
