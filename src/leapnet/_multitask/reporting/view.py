"""All that plots may ask of a fitted multitask model, beside its public methods."""

from typing import NamedTuple

from leapnet._multitask.reporting.readout import TaskWeights
from leapnet._multitask.reporting.tables import t_interval, weight_names
from leapnet._typing import Floats


class PopulationEffect(NamedTuple):
    """An effect's mean in the population, and the ``per_input`` that gives the tasks' own."""

    mean: float
    per_input: bool


class TaskView:
    """The effects that differ between tasks. None of it needs the training rows.

    Attributes
    ----------
    effects : dict of str to PopulationEffect
        The intercept, the units and, if those are linear, the inputs.
    """

    def __init__(self, population: TaskWeights, inputs: tuple[str, ...], df: float) -> None:
        is_tanh, self._df = population.posterior.model.form.tanh, df
        by_input = [] if is_tanh else [population.select(per_input=True)]
        self.effects = {
            name: PopulationEffect(float(mean), weights.per_input)
            for weights in (population, *by_input)
            for name, mean in zip(weight_names(weights, inputs), weights.means()[0], strict=True)
        }

    def interval(self, mean: Floats, sd: Floats, prob: float) -> tuple[Floats, Floats]:
        """Return the central intervals of tasks' own effects with these means and sds."""
        return t_interval(mean, sd, self._df, prob)
