"""What every simulated study has, and the form in which it gives its answers."""

from functools import cache
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from bench.audit.population import Population
from leapnet import plots

PROB, NORMAL_END = 0.95, 1.959964
_PLOTTED_SCORES = [-1.5, -0.7, 0.7, 1.5]
_NEW_LABELS = {"control": "usual", "treated": "new", "a": "z", "b": "y", "c": "x"}


class Answer(NamedTuple):
    """Some estimates of one kind, with their truths and any 95% intervals."""

    kind: str
    label: str
    truth: np.ndarray
    estimate: np.ndarray
    ends: tuple | None = None


class Coding(NamedTuple):
    """Another way to write the same study down."""

    has_labels: bool = False
    has_units: bool = False
    unit: float = 1.0  # what multiplies times, real targets and sampling weights

    def label(self, text):
        return _NEW_LABELS[text] if self.has_labels else text

    def number(self, z):
        return 500 + 40 * np.asarray(z) if self.has_units else z

    def __call__(self, table):
        table = table.assign(z=self.number(table["z"]))
        for name in {"start", "stop", "upper"}.intersection(table):
            table[name] = table[name] * self.unit
        if "w" in table and (table["w"] % 1).any():
            table["w"] = table["w"] * self.unit
        if self.has_labels:
            table = table.assign(arm=table["arm"].map(_NEW_LABELS), f=table["f"].map(_NEW_LABELS))
            for name in {"g", "h", "site", "family", "id"}.intersection(table):
                table[name] = [f"no. {9999 - code}" for code in table[name]]
        return table


class Study:
    """A table drawn from a population. Subclasses add the outcome, the fit and the questions.

    Attributes
    ----------
    table : DataFrame
        What a user would have.
    subjects : DataFrame
        The inputs of those in it, without gaps.
    probes : DataFrame
        Two rows to predict for.
    """

    n_predictors = 1

    def __init__(self, design, rng):
        self.design, self.rng, self.run_options = design, rng, {}
        while True:  # A study that lacks a level or a kind of event would be another design.
            self.population = Population(design, rng, self.n_predictors)
            everyone = self.population.subjects()
            table = self.simulate(everyone)
            table = table[table["w"] > 0] if "w" in table else table
            if table["f"].nunique() == 3 and self.is_complete(table):
                break
        self.subjects, self.table = everyone.loc[table.index.unique()], table.reset_index(drop=True)
        self.weight = table.groupby(level=0, sort=False)["w"].first() if "w" in table else None
        self.probes = self.population.probes(self.table)

    def is_complete(self, table):
        return True

    def options(self, seed):
        """Return the estimator's: the defaults, but for what the design says."""
        own = {
            "method": self.design.method,
            "random_state": seed,
            "n_threads": 1,
        } | self.run_options
        return (
            own
            | {"progress": False}
            | ({} if self.design.gaps == "none" else {"missing": "impute"})
        )

    def arguments(self, table):
        """Return the weights and the clusters, as ``fit`` takes them."""
        roles = {"sample_weight": "w", "cluster": "family"}
        return {role: name for role, name in roles.items() if name in table}

    def plotted_effect(self, model, coding=Coding(), **options):  # noqa: B008
        """Return the line that ``plots.effect`` draws for z, on the predictor's scale."""
        z, ax = self.population.number(_PLOTTED_SCORES), empty_axes()
        values, reference = coding.number(z), float(coding.number(0.0))
        plots.effect(model, "z", values=values, reference=reference, prob=PROB, ax=ax, **options)
        scale = np.log if ax.get_yscale() == "log" else lambda y: y / coding.unit
        treated = np.average(self.subjects["arm"] == "treated", weights=self.weight)
        truth = self.population.curve(z, treated)
        ends = band_of(ax, 0, values) if ax.collections and has_band(ax) else None
        line = scale(ax.lines[0].get_ydata())
        return Answer("plots", "effect of z", truth, line, ends and tuple(map(scale, ends)))


@cache
def _axes():
    return Figure().add_subplot()


def empty_axes():
    """Return the one Axes, since a new one takes as long as a fit."""
    ax = _axes()
    for artist in [*ax.lines, *ax.collections, *ax.patches, *ax.texts]:
        artist.remove()
    ax.relim()
    ax.set(yscale="linear", autoscale_on=True)
    return ax


def has_band(ax):
    return bool(_bands(ax))


def _bands(ax):
    return [own for own in ax.collections if "Poly" in type(own).__name__]


def band_of(ax, k, x):
    """Return the lower and upper edge of a drawn band."""
    corners = _bands(ax)[k].get_paths()[0].vertices
    own = [corners[np.isclose(corners[:, 0], at), 1] for at in x]
    return np.array([y.min() for y in own]), np.array([y.max() for y in own])


def from_summary(kind, table, truths, column="coef", link=None):
    """Yield an answer for each of a summary's rows that has a truth."""
    for label, truth in truths.items():
        ends = np.array([table[label, end] for end in ("lower", "upper")])
        with np.errstate(divide="ignore"):
            ends = link(ends) if link else ends
        yield Answer(kind, label, truth, table[label, column], tuple(ends))


def from_contrast(label, table, truth, link=np.asarray):
    ends = link(table["lower"]), link(table["upper"])
    return Answer("contrasts", label, truth, link(table["estimate"]), ends)
