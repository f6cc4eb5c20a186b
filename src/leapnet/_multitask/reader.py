"""From the user's frames and labels to the multitask model's rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leapnet._data.columns import named_columns
from leapnet._data.contrasts import Contrasts
from leapnet._data.features import Encoding
from leapnet._data.messages import listing, warn
from leapnet._data.moments import center_and_scale
from leapnet._data.plausibility import check_outcomes
from leapnet._data.targets import (
    check_target,
    match_groups,
    read_groups,
    read_numbers,
    read_weights,
    single_target,
)
from leapnet._multitask.form import Form, varies_within_tasks
from leapnet._multitask.model import Cases, Observations
from leapnet._multitask.reporting.readout import Scales
from leapnet._typing import Booleans, Floats, Integers

INTERCEPT = "(Intercept)"

_ROWS_TO_CALL_BINARY = 5
_NO_COINCIDENCE = 1e-6
_HOW_TO_GIVE_TASKS = (
    "Pass task=, as the name of a column of X or as one label per row. With scikit-learn's "
    "cross-validation, keep the labels in X and pass params={'task': 'name'}; or pass an array "
    "after sklearn.set_config(enable_metadata_routing=True), and leave scoring=None."
)


@dataclass(frozen=True)
class Labels:
    """The labels of the tasks or of the occasions, and the column they came from, if named."""

    role: str
    values: NDArray[Any]
    column: str | None

    @classmethod
    def fit(cls, role: str, argument: Any, X: Any, weight: Floats) -> tuple["Labels", Integers]:
        """Learn the labels, and return each row's code."""
        codes, values = read_groups(argument, role, X, weight)
        return cls(role, values, argument if isinstance(argument, str) else None), codes

    def argument(self, given: Any) -> Any:
        """Return what was given, or else the remembered column, or else None."""
        return self.column if given is None else given

    def extended(self, argument: Any, X: Any, weight: Floats) -> tuple["Labels", Integers]:
        """Append the labels that are new, and return each row's code."""
        known = match_groups(argument, self.values, self.role, X)
        codes, found = read_groups(argument, self.role, X, weight)
        position = np.full(len(found), -1)
        np.maximum.at(position, codes[codes >= 0], known[codes >= 0])
        values, new = self.values, position < 0
        if new.any():
            position[new] = len(values) + np.arange(new.sum())
            same_kind = values.dtype.kind == found.dtype.kind
            values = np.concatenate([values, found[new]], dtype=None if same_kind else object)
        return replace(self, values=values), position[codes]


@dataclass(frozen=True)
class Reader:
    """All that a fit learns about the user's data apart from the model."""

    encoding: Encoding
    scales: Scales
    tasks: Labels
    occasions: Labels | None
    n_rows: int | None = None  # of positive weight; format 1 did not keep it

    @classmethod
    def fit(
        cls,
        options: Mapping[str, Any],
        X: Any,
        y: Any,
        task: Any,
        occasion: Any,
        sample_weight: Any,
        trust: tuple[str, ...],
    ) -> tuple["Reader", Form, Observations]:
        """Learn encodings, scales and labels from the training rows, and the model's form."""
        if task is None:
            raise TypeError(f"fit needs to know each row's task. {_HOW_TO_GIVE_TASKS}")
        weight = read_weights(sample_weight, X)
        exclude = named_columns(task, occasion, sample_weight)
        policies = {name: options[name] for name in ("missing", "unseen")}
        encoding, inputs = Encoding.fit(X, exclude=exclude, weight=weight, trust=trust, **policies)
        target = read_target(y, X, weight, trust)
        check_outcomes(encoding, inputs, {"y": target}, weight, trust)
        if "y" not in trust:
            _warn_of_two_values(target[weight > 0])
        _check_for_proportions(target, weight, trust)
        form = Form(
            tanh=options["activation"] == "tanh",
            intercept=bool(options["fit_intercept"]),
            standardize=bool(options["standardize"]),
            whiten=bool(options["whiten"]),
            free_mean=options["mean"] == "free",
        )
        if form.through_origin and any(len(levels or ()) > 1 for levels in encoding.levels):
            # As in R, every level then has a mean. Otherwise the first would be held at zero.
            form = replace(form, intercept=True)
        tasks, task_codes = Labels.fit("task", task, X, weight)
        occasions, occasion_codes = None, None
        if occasion is not None:
            occasions, occasion_codes = Labels.fit("occasion", occasion, X, weight)

        center, scale, constant = (v[0] for v in center_and_scale(target[:, None], weight))
        if constant:
            raise ValueError(
                f"y is {center:g} in all {np.count_nonzero(weight)} sample(s), so there is no "
                "variation to explain or to measure noise by. Check the target column."
            )
        if not (form.intercept or form.standardize):
            center, scale = 0.0, np.hypot(center, scale)
        input_center = encoding.center * (not form.through_origin)
        scales = Scales(input_center, encoding.scale, float(center), float(scale))
        reader = cls(encoding, scales, tasks, occasions, int(np.count_nonzero(weight)))
        cases = Cases(reader._shifted(inputs), task_codes, occasion_codes)
        data = reader._observations(cases, target, weight)
        return reader, reader._with_inputs(form, options["random"], data), data

    def extended(
        self, X: Any, y: Any, task: Any, occasion: Any, sample_weight: Any, trust: tuple[str, ...]
    ) -> tuple["Reader", Observations]:
        """Read more training rows; only the lists of labels and of imputed columns grow."""
        weight = read_weights(sample_weight, X)
        encoding, inputs = self.encoding.extended(X, weight > 0)
        if not len(inputs):
            raise ValueError("X has 0 sample(s); partial_fit needs at least one row.")
        target = read_target(y, X, weight, trust)
        _check_for_proportions(target, weight, trust)
        if (task := self.tasks.argument(task)) is None:
            raise TypeError(f"partial_fit needs to know each row's task. {_HOW_TO_GIVE_TASKS}")
        tasks, task_codes = self.tasks.extended(task, X, weight)
        self._check_occasion(occasion)
        occasions, occasion_codes = None, None
        if self.occasions is not None:
            if (occasion := self.occasions.argument(occasion)) is None:
                raise TypeError("The model was fitted with occasion=, so partial_fit needs it too.")
            occasions, occasion_codes = self.occasions.extended(occasion, X, weight)
        cases = Cases(self._shifted(inputs), task_codes, occasion_codes)
        data = self._observations(cases, target, weight)
        n_rows = self.n_rows and self.n_rows + len(data.target)
        return Reader(encoding, self.scales, tasks, occasions, n_rows), data

    def require_effects(self, what: str, error: type[Exception] = ValueError) -> None:
        """Refuse to report effects that rest on filled gaps."""
        if self.encoding.imputed:
            raise error(
                f"{what} would give biased effects, because missing='impute' filled the gaps in "
                f"{listing(self.encoding.imputed)} with one typical value. This fit only predicts. "
                "For effects, use Regression(missing='impute') with a group term, which averages "
                "over the gaps, or fit complete rows or multiply imputed tables."
            )

    def _with_inputs(self, form: Form, random: Any, data: Observations) -> Form:
        """Return the form with its contrasts, and with the inputs that get no random slope."""
        encoding, cases = self.encoding, data.cases
        names, chosen = np.array(encoding.names, dtype=object), self._chosen_inputs(random)
        # In a model through the origin, a constant column is the user's own intercept.
        between = ~(varies_within_tasks(cases.inputs, cases.task) | encoding.constant)
        contrasts = encoding.contrasts(cases.inputs, data.weight)
        for factor in contrasts.factors:
            between[factor.place] = between[factor.place].all()
        if form.centers_tasks and between.any():
            warn(
                f"The inputs {listing(names[between], 12)} are constant within every task, so "
                "standardize and whiten, which centre each task, remove their effects. To estimate "
                "those, leave both options off."
            )
        elif random is not None and (chosen & between).any():
            warn(
                f"The inputs {listing(names[chosen & between], 12)} are constant within every "
                "task, so they get no random slope. Leave them out of random=."
            )
        is_shared = (between | ~chosen) & form.free_mean
        # Contrasts would mix a level that ``random`` picks with those that it does not.
        whole = tuple(f for f in contrasts.factors if len(set(is_shared[f.place])) == 1)
        shared_inputs = tuple(np.flatnonzero(is_shared).tolist())
        return replace(form, shared_inputs=shared_inputs, contrasts=Contrasts(whole))

    def cases(
        self, X: Any, task: Any, occasion: Any, population: bool, *, scoring: bool = False
    ) -> Cases:
        """Read rows to predict. A score hides which rows had no task, so ``scoring`` says so."""
        inputs = self._shifted(self.encoding.transform(X))
        self._check_occasion(occasion)
        if population:
            if task is not None:
                raise ValueError("population=True ignores the tasks; leave out task=.")
            task_codes = np.full(len(inputs), -1)
        else:
            task_codes = self._task_codes(X, task, scoring)
        occasion_codes = None
        if self.occasions is not None:
            occasion = occasion if population else self.occasions.argument(occasion)
            if occasion is not None:
                occasion_codes = match_groups(occasion, self.occasions.values, "occasion", X)
        return Cases(inputs, task_codes, occasion_codes)

    def scaled_target(self, target: Floats) -> Floats:
        """Bring a target to the model's units."""
        return (target - self.scales.target_center) / self.scales.target_scale

    def unscaled_target(self, values: Floats) -> Floats:
        """Bring predictions to the user's units."""
        return self.scales.target_center + self.scales.target_scale * values

    def unscaled_log_density(self, density: Any, n_rows: float = 1.0) -> Any:
        """Bring the log density of so many targets to the user's units."""
        return density - n_rows * np.log(self.scales.target_scale)

    def _chosen_inputs(self, random: Any) -> Booleans:
        """Mark the inputs that a list names: by column, by level's label or by column number."""
        columns, names, source = self.encoding.columns, self.encoding.names, self.encoding.source
        chosen = np.full(len(names), random is None)
        items: Any = [random] if isinstance(random, str) else random
        for item in () if random is None else items:
            is_number = isinstance(item, int | np.integer) and not isinstance(item, bool)
            by_position = is_number and not self.encoding.is_named and 0 <= item < len(columns)
            name = columns[item] if by_position else str(item)
            found = [name == label for label in (source if name in columns else names)]
            if not any(found):
                raise ValueError(
                    f"random names {listing([item])}, which is not an input. Choose from "
                    f"{listing(columns, 12)}; the intercept differs between tasks in any case."
                )
            chosen |= found
        return chosen

    def _task_codes(self, X: Any, task: Any, scoring: bool) -> Integers:
        if (task := self.tasks.argument(task)) is None:
            raise ValueError(
                f"There is no task to go by, so no task's own weights can be used. "
                f"{_HOW_TO_GIVE_TASKS} For the population's weights, pass population=True."
            )
        codes = match_groups(task, self.tasks.values, "task", X)
        unseen = codes < 0
        if unseen.any() and (scoring or unseen.all()):
            given, labels = read_groups(task, "task", X)
            warn(
                f"{unseen.sum()} of {len(codes)} rows get the population's weights, because their "
                f"tasks were not seen at fit: {listing(labels[np.unique(given[unseen])], 3)}. "
                f"Known tasks are {listing(self.tasks.values, 3)}. If these should match, check "
                "their types: 12 is not '12'."
            )
        return codes

    def _check_occasion(self, occasion: Any) -> None:
        if occasion is not None and self.occasions is None:
            raise ValueError(
                "The model was fitted without occasion=, so it has no occasion effects. Leave it "
                "out here, or fit again with it."
            )

    def _shifted(self, inputs: Floats) -> Floats:
        """Undo the encoding's centring, in place, for a model that goes through the origin."""
        shift = (self.encoding.center - self.scales.input_center) / self.scales.input_scale
        if shift.any():
            inputs += shift
        return inputs

    def _observations(self, cases: Cases, target: Floats, weight: Floats) -> Observations:
        data = Observations(cases, self.scaled_target(target), weight)
        return data if weight.all() else data.take(weight > 0)


def _warn_of_two_values(target: Floats) -> None:
    low, high = target.min(), target.max()
    is_binary = low < high and not np.any((low < target) & (target < high))
    if is_binary and len(target) >= _ROWS_TO_CALL_BINARY:
        warn(
            f"y takes only the values {low:g} and {high:g}, and this model has Gaussian noise: "
            "its coefficients are differences in means, and its predictions and intervals can "
            "leave that range. If differences in means are what you want, pass trust='y'."
        )


def _check_for_proportions(target: Floats, weight: Floats, trust: tuple[str, ...]) -> None:
    """Refuse proportions or percentages that are weighted by their own denominators."""
    target, weight = target[weight > 0], weight[weight > 0]
    if "sample_weight" in trust or (weight % 1).any() or target.min() < 0:
        return
    for whole in (1, 100):
        counts = target / whole * weight
        # The proportions may have been rounded, to two decimals or more.
        is_count = np.abs(counts - counts.round()) <= 0.005001 * weight
        is_partial = (counts.round() > 0) & (counts.round() < weight)
        # The chance that other numbers would pass. Large weights tell only if nothing was rounded.
        is_exact = np.allclose(counts, counts.round(), rtol=0, atol=1e-6) and np.ptp(weight) > 0
        chance = np.prod(np.minimum(0.01 * np.where(is_exact, 1, weight), 1.0)[is_partial])
        if target.max() <= whole and is_count.all() and chance < _NO_COINCIDENCE:
            raise ValueError(
                "y holds proportions, and sample_weight their denominators. A weight counts copies "
                "of a row, so intervals would be far too narrow. Leave out sample_weight, and each "
                "proportion counts once. If each row does stand for that many identical ones, pass "
                "trust='sample_weight'."
            )


def read_target(y: Any, X: Any, weight: Floats, trust: tuple[str, ...]) -> Floats:
    """Read one real target for each row of ``X``, and refuse codes for "missing" in it."""
    check_target(column := single_target(y, X), "y", weight, trust)
    return read_numbers(column, "y")
