"""The survival model of a user's table: its causes, its diagnostics and its stored form."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from leapnet._additive.design import Design
from leapnet._additive.reporting import storage
from leapnet._additive.reporting.effects import Effects
from leapnet._additive.reporting.notes import term_grams
from leapnet._additive.reporting.provisional import provisional_target
from leapnet._additive.rows import Rows
from leapnet._additive.uncertainty.adjustment import Adjustment
from leapnet._contracts import Carried, Plan
from leapnet._data.columns import Table
from leapnet._data.labels import find_labels, label_text
from leapnet._data.messages import listing
from leapnet._data.outcomes import SurvivalOutcome
from leapnet._data.states import States
from leapnet._data.targets import read_groups
from leapnet._io.tree import Record, pick
from leapnet._mcmc.target import Target
from leapnet._model.joining import side_by_side
from leapnet._model.parameters import Parameters
from leapnet._results.draws import Draws
from leapnet._results.monitoring import Monitored
from leapnet._results.posterior import Posterior
from leapnet._survival.arguments import OutcomeArguments
from leapnet._survival.cox.model import CoxModel
from leapnet._survival.fitting.monitor import monitor
from leapnet._survival.fitting.plans import make_plan, stored_plan
from leapnet._survival.follow_up import FollowUp
from leapnet._survival.model import SurvivalModel
from leapnet._survival.posing import portions
from leapnet._survival.reporting.readout import SurvivalReadout
from leapnet._typing import Floats, Integers

_MODEL = ("edges", "exposure", "prior", "loosens_long_ties", "level")


class Digest(NamedTuple):
    """What reports and plots need of the training rows, for a model that is saved without them.

    Attributes
    ----------
    data_notes, moved_notes : list of str
        The summary's notes on the data, and on what the prior moved.
    grams : list of ndarray
        For the size of each smooth, network and time-varying term.
    marks, joint : ndarray and dict
        For each column's effect; see :class:`Effects`.
    is_personal : bool
    """

    data_notes: list[str]
    moved_notes: list[str]
    grams: list[Floats]
    marks: Floats
    joint: dict[str, Floats]
    is_personal: bool


@dataclass(frozen=True, eq=False)
class SurvivalProblem:
    """A survival model, and how its inputs and outcomes were read."""

    model: SurvivalModel
    design: Design
    arguments: OutcomeArguments
    digest: Digest | None = None

    @property
    def causes(self) -> list[str]:
        """The competing risks or the transitions, as text."""
        if self.model.states is not None:
            return self.model.states.transitions
        return [label_text(cause) for cause in self.arguments.causes or ()]

    @cached_property
    def parts(self) -> list[SurvivalModel]:
        """The model, or a copy for each cause that counts the other causes as censored."""
        return self.model.by_cause(len(self.causes))

    @cached_property
    def parameters(self) -> Parameters:
        if not self.causes:
            return self.model.parameters
        return side_by_side([part.parameters for part in self.parts], {"cause": self.causes})

    @cached_property
    def readout(self) -> SurvivalReadout:
        return SurvivalReadout(self.parameters, self.model, self.design)

    def rows(self, X: Any, seen: Any = None) -> Rows:
        """Return what the model needs of new rows; see :meth:`Design.transform`."""
        return self.model.projected(self.design.transform(X, seen=seen))

    def cause_index(self, cause: Any) -> int:
        """Return the position of a cause that the user names."""
        if not self.causes:
            raise ValueError(
                "This model has one kind of event, whose incidence is 1 - survival. For competing "
                "risks, fit with causes=[...]."
            )
        if self.model.states is not None and isinstance(cause, tuple):
            cause = " -> ".join(map(label_text, cause))
        if cause is None or (index := find_labels([label_text(cause)], self.causes)[0]) < 0:
            raise ValueError(f"cause must be one of {listing(self.causes, 12)}, not {cause!r}.")
        return int(index)

    def start_index(self, start: Any) -> int:
        """Return the position of the state that a prediction starts from."""
        if (states := self.model.states) is None:
            raise ValueError(
                "This model has no states. Fit it with state=, the state that each row is in."
            )
        return states.start if start is None else states.position(start, "start")

    def start_indexes(self, X: Any, start: Any) -> Integers:
        """Return each row's: ``start`` may also be an array, or the name of a column."""
        table, labels = Table(X), self.model.states.labels if self.model.states else ()
        is_column = isinstance(start, str) and start not in labels and table.has(start)
        if not (is_column or (np.ndim(start) == 1 and not isinstance(start, tuple))):
            return np.full(table.n_rows, self.start_index(start))
        codes, own = read_groups(start, "start", X)
        return np.array([self.start_index(label) for label in own], np.intp)[codes]

    def require_no_states(self) -> None:
        """Refuse what is only defined for the time to one first event."""
        if self.model.states is not None:
            raise ValueError(
                "With several states there is no one survival time, risk or incidence. Use "
                "predict_states, predict_time_in_state, plots.states, log_predictive, or a "
                "contrast of what='state', 'time_in_state' or 'hazard_ratio'."
            )

    def outcome(
        self, X: Any, y: Any = None, event_value: Any = None, **given: Any
    ) -> SurvivalOutcome:
        """Read new outcomes; by default from the columns that the fit named."""
        return self.arguments.read(X, y, {"time": None} | given, event_value, self.model.states)

    @property
    def grams(self) -> list[Floats]:
        """What the flexible terms' sizes need of the rows."""
        return term_grams(self.design, self.model) if self.digest is None else self.digest.grams

    @property
    def effects(self) -> Effects:
        """The columns' whole effects. A subject counts once in them."""
        model, digest = self.model, self.digest
        stored = digest and (digest.marks, digest.joint)
        return Effects(self.design, model, model.weight * portions(model.outcome), stored)

    def fitted_attributes(self) -> dict[str, Any]:
        own = {"input_names_": self.design.names, "edges_": self.model.edges.copy()}
        causes = {"causes_": tuple(self.arguments.causes)} if self.arguments.causes else {}
        if (states := self.model.states) is not None:
            causes |= {"states_": tuple(states.labels), "transitions_": tuple(self.causes)}
        return self.design.fitted_attributes() | own | causes

    def plan(self, sampler: Any, dtype: str, seed: np.random.SeedSequence, n_threads: int) -> Plan:
        return make_plan(self.parts, sampler, dtype, seed, n_threads)

    def plan_from(self, record: Record) -> Plan:
        return stored_plan(self.parts, record)

    def provisional_target(self) -> Target:
        return provisional_target(self.parts)

    def monitored(self, posterior: Posterior, n_threads: int) -> Monitored:
        return monitor(self.readout, posterior)

    def carried(self, earlier: Self, draws: Draws) -> Carried:
        # The draws stay on their old scales, which more rows change little. If they no longer fit,
        # the plan's own starts are near the new posterior, so no rows need be matched.
        n_old, n_new = len(earlier.model.outcome), len(self.model.outcome)
        return Carried(draws, n_old, n_new, min(n_old, n_new))

    @property
    def has_rows(self) -> bool:
        return bool(len(self.model.rows))

    @property
    def is_personal(self) -> bool:
        if self.digest is not None:
            return self.digest.is_personal
        return storage.is_personal(self.model, self.model.outcome.subject)

    @property
    def in_days(self) -> bool:
        """Whether durations can stand for times: the fit had durations, or may have had."""
        return self.arguments.is_duration is not False

    def without_rows(self) -> Self:
        assert self.digest is not None, "reports need one"
        return replace(self, model=self.model.without_rows())

    def identity(self) -> Record:
        data = {key: part for key, part in self._data().items() if key not in ("cluster", "state")}
        if self.model.states is not None:
            data["state"] = [self.model.outcome.state, self.causes]
        if (data["weight"] % 1).any():  # Their scale was once part of the model.
            data["weight"] = data["weight"] / data["weight"].mean()
        # Versions differ in how they weigh a subject's rows.
        weight = None if data["subject"] is None else data["weight"]
        if self.arguments.has_clusters:
            data["cluster"] = self.model.outcome.cluster
        return storage.identity(self.design, data, weight)

    def record(self) -> Record:
        model = self.model
        own = {
            "stored_follow_up": model.stored_follow_up and model.stored_follow_up._asdict(),
            "cox": pick(model, "ties", "stored_baselines") if isinstance(model, CoxModel) else None,
            "states": model.states and model.states._asdict(),
            "adjustments": [tuple(adjustment) for adjustment in model.adjustments],
        }
        return {
            "encoding": self.design.record(),
            "arguments": vars(self.arguments),
            "data": self._data(),
            "model": storage.terms_record(model) | pick(model, *_MODEL) | own,
            "digest": self.digest and self.digest._asdict(),
        }

    @classmethod
    def from_record(cls, record: Record) -> Self:
        design, options, data = storage.restored(record)
        if options["stored_follow_up"]:
            options["stored_follow_up"] = FollowUp(**options["stored_follow_up"])
        if options.get("states"):
            options["states"] = States(**options["states"])
        options["adjustments"] = tuple(Adjustment(*parts) for parts in options["adjustments"])
        kind = CoxModel if (own := options.pop("cox")) else SurvivalModel
        model = kind(outcome=SurvivalOutcome(**data), **options, **own or {})
        arguments, digest = OutcomeArguments(**record["arguments"]), record["digest"]
        return cls(model, design, arguments, digest and Digest(**digest))

    def _data(self) -> Record:
        return vars(self.model.outcome) | storage.rows_record(self.model)
