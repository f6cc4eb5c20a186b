"""The survival model of a user's table: its causes, its diagnostics and its stored form."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from leapnet._contracts import Carried, Plan
from leapnet._data.features import Encoding
from leapnet._data.formula import Design, Rows
from leapnet._additive.formula.syntax import spelled
from leapnet._data.messages import listing
from leapnet._data.outcomes import SurvivalOutcome
from leapnet._data.text import label_text
from leapnet._io.tree import Record, pick
from leapnet._mcmc.target import Target
from leapnet._model.joining import side_by_side
from leapnet._model.parameters import Parameters
from leapnet._results.draws import Draws
from leapnet._results.monitoring import Monitored
from leapnet._results.posterior import Posterior
from leapnet._survival.arguments import OutcomeArguments
from leapnet._survival.model import SurvivalModel
from leapnet._survival.fitting.monitor import monitor
from leapnet._survival.fitting.plans import make_plan, stored_plan
from leapnet._survival.reporting.readout import SurvivalReadout
from leapnet._survival.reduction import narrow_names
from leapnet._survival.fitting.provisional import rough_target
from leapnet._additive.span import Span
from leapnet._additive.priors import Terms

_TERM_ROWS = ("varying", "offset", "stratum", "groups", "slopes")


@dataclass(frozen=True, eq=False)
class SurvivalProblem:
    """A survival model, and how its inputs and outcomes were read.

    ``imputed`` holds for each column with gaps their number and the value that filled them.
    """

    model: SurvivalModel
    encoding: Encoding | Design
    arguments: OutcomeArguments
    imputed: dict[str, tuple[int, str]] = field(default_factory=dict)

    @property
    def design(self) -> Design | None:
        """The formula's terms, if there is a formula."""
        return self.encoding if isinstance(self.encoding, Design) else None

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
        return SurvivalReadout(self.parameters, self.model, self.encoding)

    def rows(self, X: Any) -> Rows:
        """Return what the model needs of new rows."""
        rows = self.encoding.transform(X)
        return self.model.projected(rows if isinstance(rows, Rows) else Rows.plain(rows))

    def cause_index(self, cause: Any) -> int:
        """Return the position of a cause that the user names."""
        if not self.causes:
            raise ValueError(
                "This model has one kind of event, whose incidence is 1 - survival. For competing "
                "risks, fit with causes=[...]."
            )
        if cause is None or label_text(cause) not in self.causes:
            raise ValueError(f"cause must be one of {listing(self.causes, 12)}, not {cause!r}.")
        return self.causes.index(label_text(cause))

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
            "formula=."
        )

    def fitted_attributes(self) -> dict[str, Any]:
        own = {"input_names_": self.encoding.names, "edges_": self.model.edges.copy()}
        causes = {"causes_": tuple(self.arguments.causes)} if self.arguments.causes else {}
        return self.encoding.fitted_attributes() | own | causes

    def plan(self, sampler: Any, dtype: str, seed: np.random.SeedSequence, n_threads: int) -> Plan:
        return make_plan(self.parts, sampler, dtype, seed, n_threads)

    def plan_from(self, record: Record) -> Plan:
        return stored_plan(self.parts, record)

    def rough_target(self) -> Target:
        return rough_target(self.parts)

    def monitored(self, posterior: Posterior, n_threads: int) -> Monitored:
        return monitor(self.readout, posterior)

    def carried(self, earlier: Self, draws: Draws) -> Carried:
        # The draws stay on their old scales, which more rows change little. If they no longer fit,
        # the plan's own starts are near the new posterior, so no rows need be matched.
        n_old, n_new = len(earlier.model.outcome), len(self.model.outcome)
        return Carried(draws, n_old, n_new, min(n_old, n_new))

    @property
    def has_rows(self) -> bool:
        return True

    @property
    def is_personal(self) -> bool:
        return True

    def without_rows(self) -> Self:
        return self

    def identity(self) -> Record:
        return {"encoding": self.record()["encoding"], "data": self.record()["data"]}

    def record(self) -> Record:
        model, outcome = self.model, self.model.outcome
        data = pick(outcome, "entry", "exit", "event", "weight", "subject")
        data |= {name: v for name, v in pick(outcome, "upper", "cause").items() if v is not None}
        record = {
            "encoding": {"design" if self.design else "inputs": self.encoding.record()},
            "arguments": pick(self.arguments, "columns", "event_values", "causes"),
            "data": {"inputs": model.all_inputs, **data},
            "model": pick(model, "edges", "exposure", "n_hidden", "prior", "excluded"),
            "imputed": self.imputed,
        }
        if model.loosens_long_ties:
            record["model"]["loosens_long_ties"] = True
        if model.span is not None:
            record["model"]["span"] = pick(model.span, "wide", "kept", "mixing", "entropy")
        if model.terms is not None:
            record["data"]["rows"] = pick(model.rows, *_TERM_ROWS)
            record["model"]["terms"] = model.terms.record()
        return record

    @classmethod
    def from_record(cls, record: Record) -> Self:
        data, options = dict(record["data"]), dict(record["model"])
        encoding: Encoding | Design
        if "design" in record["encoding"]:
            encoding = Design.from_record(record["encoding"]["design"])
            rows = Rows(data.pop("inputs"), **data.pop("rows"))
            options["terms"] = Terms.from_record(options["terms"])
        else:
            encoding = Encoding(**record["encoding"]["inputs"])
            rows = Rows.plain(data.pop("inputs"))
        if "span" in options:
            options["span"] = Span(rows.inputs, **options["span"])
            rows = replace(rows, inputs=options["span"].narrow(rows.inputs))
        names = narrow_names(encoding.names, options.get("span"))
        model = SurvivalModel(rows, SurvivalOutcome(**data), **options, input_names=names)
        arguments = OutcomeArguments(**record["arguments"])
        return cls(model, encoding, arguments, record.get("imputed", {}))
