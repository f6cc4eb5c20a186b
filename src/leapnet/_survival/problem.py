"""The survival model of a user's table: its causes, its diagnostics and its stored form."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from leapnet._additive.design import Design
from leapnet._additive.formula.syntax import spelled
from leapnet._additive.priors import TermPriors
from leapnet._additive.rows import Rows
from leapnet._additive.span import Span
from leapnet._contracts import Carried, Plan
from leapnet._data.labels import find_labels, label_text
from leapnet._data.messages import listing
from leapnet._data.moments import FEWEST_POINTS, center_and_scale
from leapnet._data.outcomes import SurvivalOutcome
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
from leapnet._survival.fitting.provisional import provisional_target
from leapnet._survival.follow_up import FollowUp
from leapnet._survival.model import SurvivalModel
from leapnet._survival.reporting.readout import SurvivalReadout
from leapnet._typing import Floats

# The effect of a group, a stratum or an interval with fewer rows or subjects tells of single ones.
_FEW_ROWS = 5
_MOST_LEVERAGE = 0.45  # A level of two subjects gives each about a half.
_MODEL = ("time_basis", "n_strata", "n_hidden", "excluded", "edges", "exposure", "prior")
_ROWS = ("varying", "offset", "stratum", "groups", "slopes")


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
    """A survival model, and how its inputs and outcomes were read.

    ``imputed`` holds for each column with gaps their number and the value that filled them.
    """

    model: SurvivalModel
    design: Design
    arguments: OutcomeArguments
    imputed: dict[str, tuple[int, str]] = field(default_factory=dict)
    digest: Digest | None = None

    @property
    def causes(self) -> list[str]:
        """The competing risks, as text."""
        return [label_text(cause) for cause in self.arguments.causes or ()]

    @cached_property
    def parts(self) -> list[SurvivalModel]:
        """The model, or a copy for each cause that counts the other causes as censored."""
        model, causes = self.model, range(len(self.causes))
        return [replace(model, outcome=model.outcome.for_cause(k)) for k in causes] or [model]

    @cached_property
    def parameters(self) -> Parameters:
        if not self.causes:
            return self.model.parameters
        return side_by_side([part.parameters for part in self.parts], {"cause": self.causes})

    @cached_property
    def readout(self) -> SurvivalReadout:
        return SurvivalReadout(self.parameters, self.model, self.design)

    def rows(self, X: Any) -> Rows:
        """Return what the model needs of new rows."""
        return self.model.projected(self.design.transform(X))

    def cause_index(self, cause: Any) -> int:
        """Return the position of a cause that the user names."""
        if not self.causes:
            raise ValueError(
                "This model has one kind of event, whose incidence is 1 - survival. For competing "
                "risks, fit with causes=[...]."
            )
        if cause is None or (index := find_labels([label_text(cause)], self.causes)[0]) < 0:
            raise ValueError(f"cause must be one of {listing(self.causes, 12)}, not {cause!r}.")
        return int(index)

    def unmodelled_recurrence(self) -> str | None:
        """Say so if subjects have several events and no frailty of their own."""
        outcome, rows = self.model.outcome, self.model.rows
        if outcome.subject is None:
            return None
        # One event of each cause, as a relapse and then a death, is no recurrence.
        events = (part.outcome.event | outcome.bracketed for part in self.parts)
        counts = np.max([np.bincount(outcome.subject, own) for own in events], axis=0)
        if counts.max() < 2:
            return None
        n_subjects = len(np.unique(outcome.subject))
        for groups, slopes in zip(rows.groups.T, rows.slopes.T, strict=True):
            n_pairs = np.unique([groups, outcome.subject], axis=1).shape[1]
            if (slopes == 1).all() and n_pairs == len(np.unique(groups)) == n_subjects:
                return None
        column = spelled(self.arguments.columns.get("subject", "id"))
        return (
            f"{np.count_nonzero(counts > 1):,} subjects have several events, which the model takes "
            f"as independent, so its intervals are too narrow. Add a frailty: (1 | {column}) in "
            "formula=. Its ratios then compare rows of equal frailty; for the population's, "
            "bootstrap whole subjects."
        )

    def fitted_attributes(self) -> dict[str, Any]:
        own = {"input_names_": self.design.names, "edges_": self.model.edges.copy()}
        causes = {"causes_": tuple(self.arguments.causes)} if self.arguments.causes else {}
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
        model, rows, subject = self.model, self.model.rows, self.model.outcome.subject
        person = np.arange(len(rows)) if subject is None else subject
        for codes in [*rows.groups.T, *([] if rows.stratum is None else [rows.stratum])]:
            members = np.unique(codes * (person.max() + 1) + person) // (person.max() + 1)
            if np.bincount(members).min() < _FEW_ROWS:
                return True
        firsts = np.unique(person, return_index=True)[1]
        n_totals = max(model.n_cells, model.n_linear, FEWEST_POINTS)
        if model.span is not None or _FEW_ROWS * n_totals > len(firsts):
            return True
        # Whoever has a level alone is told by its column's mean, and has a leverage of one.
        inputs = rows.inputs[firsts, : model.n_linear]
        inputs -= inputs.mean(axis=0)
        leverages = np.sum(inputs @ np.linalg.pinv(inputs.T @ inputs, 1e-10) * inputs, axis=1)
        return bool(leverages.max() > _MOST_LEVERAGE)

    @property
    def in_days(self) -> bool:
        """Whether durations can stand for times: the fit had durations, or may have had."""
        return self.arguments.is_duration is not False

    def without_rows(self) -> Self:
        assert self.digest is not None, "reports need one"
        return replace(self, model=self.model.without_rows())

    def identity(self) -> Record:
        linear, data = self.design.linear, self._data()
        inputs, center, scale = data["inputs"][:, : len(linear.names)], linear.center, linear.scale
        if data["subject"] is not None:  # Versions differ in how they weigh a subject's rows.
            shift, spread, _ = center_and_scale(inputs, data["weight"])
            inputs, center, scale = (
                (inputs - shift) / spread,
                center + scale * shift,
                scale * spread,
            )
        rows = {name: data["rows"][name] for name in ("offset", "stratum", "groups")}
        groups = self.design.groups
        # In their own units, since versions differ in where a slope pivots.
        rows["slopes"] = data["rows"]["slopes"] * [term.scale for term in groups]
        rows["slopes"] += [term.origin for term in groups]
        labels = [self.design.strata, *(term.levels.tolist() for term in groups)]
        return {
            "encoding": [linear.names, self.design.references, center, scale, labels],
            "data": data | {"inputs": inputs, "rows": rows},
        }

    def record(self) -> Record:
        model = self.model
        return {
            "encoding": self.design.record(),
            "arguments": vars(self.arguments),
            "data": self._data(),
            "model": pick(model, *_MODEL, "loosens_long_ties", "level")
            | {
                "terms": model.terms.record(),
                "span": model.span and model.span.record(),
                "stored_follow_up": model.stored_follow_up and model.stored_follow_up._asdict(),
                "cox": pick(model, "ties", "stored_baselines")
                if isinstance(model, CoxModel)
                else None,
            },
            "imputed": self.imputed,
            "digest": self.digest and self.digest._asdict(),
        }

    @classmethod
    def from_record(cls, record: Record) -> Self:
        data, options = dict(record["data"]), dict(record["model"])
        design, rows = (
            Design.from_record(record["encoding"]),
            Rows(data.pop("inputs"), **data.pop("rows")),
        )
        options |= {"terms": TermPriors.from_record(options["terms"]), "input_names": design.names}
        if options["span"]:
            span = options["span"] = Span.from_record(rows.inputs, options["span"])
            rows = replace(rows, inputs=span.narrow(rows.inputs))
            options["input_names"] = span.names(design.names)
        if options["stored_follow_up"]:
            options["stored_follow_up"] = FollowUp(**options["stored_follow_up"])
        kind = CoxModel if (own := options.pop("cox")) else SurvivalModel
        model = kind(rows=rows, outcome=SurvivalOutcome(**data), **options, **own or {})
        arguments, digest = OutcomeArguments(**record["arguments"]), record["digest"]
        return cls(model, design, arguments, record["imputed"], digest and Digest(**digest))

    def _data(self) -> Record:
        model = self.model
        return vars(model.outcome) | {"inputs": model.all_inputs, "rows": pick(model.rows, *_ROWS)}
