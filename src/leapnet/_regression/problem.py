"""The regression of a user's table: its diagnostics and its stored form."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from leapnet._additive.design import Design
from leapnet._additive.reporting import storage
from leapnet._additive.reporting.effects import Effects
from leapnet._additive.reporting.monitor import monitor_terms, monitored_rows
from leapnet._additive.reporting.notes import term_grams
from leapnet._additive.reporting.provisional import provisional_target
from leapnet._additive.sampling.choosing import plan_sampling
from leapnet._additive.sampling.plan import AdditivePlan
from leapnet._additive.uncertainty.adjustment import Adjustment, adjusted
from leapnet._contracts import Carried, Plan
from leapnet._data.columns import Table
from leapnet._data.targets import read_weights
from leapnet._io.tree import Record, pick
from leapnet._mcmc.target import Target
from leapnet._model.parameters import Parameters
from leapnet._regression.model import RegressionModel
from leapnet._regression.predicting.predictor import NewRows, Predictor
from leapnet._regression.reporting.readout import RegressionReadout
from leapnet._regression.targets import Observed, Targets
from leapnet._results.draws import Draws
from leapnet._results.monitoring import PREDICTED_DRAWS, Monitored, Predictions
from leapnet._results.paging import thinned
from leapnet._results.posterior import Posterior
from leapnet._typing import Floats, Integers


class Digest(NamedTuple):
    """What reports and plots need of the training rows, for a model that is saved without them.

    Attributes
    ----------
    data_notes : list of str
    grams : list of ndarray
        For the size of each smooth and network term.
    effects : tuple
        From :meth:`Effects.digest`.
    is_personal : bool
    """

    data_notes: list[str]
    grams: list[Floats]
    effects: tuple[Floats, dict[str, Floats]]
    is_personal: bool


@dataclass(frozen=True, eq=False)
class RegressionProblem:
    """A regression model, how its inputs and targets were read, and its priors in words.

    Under a robust variance it has each row's ``cluster``. That, or gaps, give it one adjustment.
    """

    model: RegressionModel
    design: Design
    targets: Targets
    prior_note: str
    digest: Digest | None = None
    cluster: Integers | None = None
    adjustments: tuple[Adjustment, ...] = ()
    weight_column: str | None = None

    @property
    def parameters(self) -> Parameters:
        return self.model.parameters

    @cached_property
    def readout(self) -> RegressionReadout:
        arguments = self.parameters, self.model, self.design, self.targets.scale
        return RegressionReadout(*arguments, targets=self.targets)

    @property
    def log_scale(self) -> float:
        """What scaling the targets has added to the log-likelihood."""
        return self.targets.log_scale

    @property
    def observed(self) -> Observed:
        """The training targets."""
        model = self.model
        trials = np.ones(len(model.rows)) if model.trials is None else model.trials
        return Observed(self.targets.from_model(model.targets), trials)

    @property
    def grams(self) -> list[Floats]:
        """What the flexible terms' sizes need of the rows."""
        return term_grams(self.design, self.model) if self.digest is None else self.digest.grams

    @property
    def effects(self) -> Effects:
        """The columns' whole effects."""
        stored = self.digest and self.digest.effects
        return Effects(self.design, self.model, self.model.weight, stored)

    def rows(self, X: Any, seen: Any = None) -> NewRows:
        """Return what the model needs of new rows."""
        rows, table = self.design.transform(X, needs_groups=False, seen=seen), Table(X)
        if rows.offset is not None:
            rows = replace(rows, offset=rows.offset / self.targets.scale)
        may_lack = table.is_named and self.design.array_width is None
        is_absent = [may_lack and not all(map(table.has, t.columns)) for t in self.design.groups]
        if any(is_absent):
            self._check_case(table)
        return NewRows(self.model.projected(rows), np.array(is_absent, dtype=bool))

    def weights(self, X: Any, sample_weight: Any = None) -> Floats:
        """Return new rows' weights: by default the column that weighted the fit, if it is there."""
        name, table = self.weight_column, Table(X)
        is_kept = sample_weight is None and name is not None and table.is_named and table.has(name)
        return read_weights(name if is_kept else sample_weight, X)

    def fitted_attributes(self) -> dict[str, Any]:
        levels = self.targets.levels
        classes = {} if levels is None else {"classes_": levels.copy()}
        return self.design.fitted_attributes() | {"input_names_": self.design.names} | classes

    def plan(self, sampler: Any, dtype: str, seed: np.random.SeedSequence, n_threads: int) -> Plan:
        plan = plan_sampling(self.model, sampler, dtype, seed, n_threads)
        return adjusted(plan, self.adjustments)

    def plan_from(self, record: Record) -> Plan:
        return adjusted(AdditivePlan.from_record(self.model, record), self.adjustments)

    def provisional_target(self) -> Target:
        return provisional_target([self.model])

    def monitored(self, posterior: Posterior, n_threads: int) -> Monitored:
        def predictions() -> Predictions:
            some = monitored_rows(len(self.model.rows))
            new = NewRows.complete(self.model.rows.take(some))
            predictor = Predictor(self.readout, thinned(posterior.draws, PREDICTED_DRAWS))
            return Predictions(
                predictor.mean_draws(new),
                predictor.sd(new),
                lambda index: f"the mean of fitted row {index[0] * some.step}",
            )

        return monitor_terms(self.readout, posterior, predictions)

    def carried(self, earlier: Self, draws: Draws) -> Carried:
        # The draws stay on their old scales, which more rows change little.
        n_old, n_new = len(earlier.model.rows), len(self.model.rows)
        return Carried(draws, n_old, n_new, min(n_old, n_new))

    @property
    def has_rows(self) -> bool:
        return bool(len(self.model.rows))

    @property
    def is_personal(self) -> bool:
        return storage.is_personal(self.model) if self.digest is None else self.digest.is_personal

    def without_rows(self) -> Self:
        assert self.digest is not None, "reports need one"
        return replace(self, model=self.model.without_rows(), cluster=None)

    def identity(self) -> Record:
        identity = storage.identity(self.design, self._data())
        identity["encoding"] += [self.targets.levels, self.targets.center, self.targets.scale]
        return identity

    def record(self) -> Record:
        own = pick(self.model, "family", "n_levels", "has_intercept", "level_sd", "own_mean")
        own["adjustments"] = [tuple(adjustment) for adjustment in self.adjustments]
        return {
            "encoding": self.design.record(),
            "targets": self.targets.record(),
            "data": self._data(),
            "model": storage.terms_record(self.model) | own,
            "prior_note": self.prior_note,
            "weight_column": self.weight_column,
            "digest": self.digest and self.digest._asdict(),
        }

    @classmethod
    def from_record(cls, record: Record) -> Self:
        design, options, data = storage.restored(record)
        adjustments = tuple(Adjustment(*parts) for parts in options.pop("adjustments"))
        cluster = data.pop("cluster")
        model, targets = RegressionModel(**options, **data), Targets.from_record(record["targets"])
        digest = record["digest"] and Digest(**record["digest"])
        rest = digest, cluster, adjustments, record.get("weight_column")
        return cls(model, design, targets, record["prior_note"], *rest)

    def _check_case(self, table: Table) -> None:
        """Refuse a column of groups that only seems absent, and would be averaged over."""
        others = {
            table.names[k].casefold(): table.names[k] for k in table.others(self.design.columns)
        }
        for column in self.design.columns:
            if not table.has(column) and (near := others.get(column.casefold())):
                raise ValueError(
                    f"X has {near!r}, where the fit had {column!r}. Rename it, or drop it to "
                    "average over the groups."
                )

    def _data(self) -> Record:
        own = pick(self.model, "targets", "trials", "row_weight") | pick(self, "cluster")
        return own | storage.rows_record(self.model)
