"""From a user's table and options to a survival problem, within the stated limits."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from leapnet._additive.design import Design
from leapnet._additive.uncertainty.clusters import read_clusters
from leapnet._data.columns import named_columns
from leapnet._data.grids import interval_edges
from leapnet._data.messages import warn
from leapnet._data.outcomes import read_survival
from leapnet._data.plausibility import check_outcomes
from leapnet._data.states import read_spells
from leapnet._options import snapshot
from leapnet._survival.arguments import OutcomeArguments
from leapnet._survival.cox.common_times import with_common_times
from leapnet._survival.cox.model import CoxModel
from leapnet._survival.fitting.adjusting import adjusted, recurs_unmodelled
from leapnet._survival.limits import (
    check_matched_sets,
    check_strata,
    check_supported,
    warn_of_tied_sets,
)
from leapnet._survival.model import SurvivalModel
from leapnet._survival.posing import is_cox, make_model, portions
from leapnet._survival.problem import SurvivalProblem
from leapnet.priors import SurvivalPrior

_LATE_GROUPS = 0.25


def read_problem(
    X: Any,
    y: Any,
    options: Mapping[str, Any],
    *,
    event_value: Any = None,
    causes: Any = None,
    cluster: Any = None,
    state: Any = None,
    **given: Any,
) -> SurvivalProblem:
    """Return the problem that the arguments of ``fit`` pose under the estimator's options."""
    coding = {"event_value": event_value, "causes": causes, "trust": options["trust"]}
    if state is None:
        outcome, states = read_survival(X, y, **given, **coding, fitting=True), None
    else:
        given["state"] = state
        outcome, states = read_spells(X, y, **given, **coding, fitting=True)
    reading = X, cluster, options["robust"], outcome.weight, outcome.subject
    clusters, weight = read_clusters(*reading)
    outcome = replace(outcome, weight=weight, cluster=clusters)
    uses_prior = options["method"] != "ml"
    prior = snapshot(options["prior"]) if uses_prior and options["prior"] else SurvivalPrior()
    portion = portions(outcome)
    design, rows = Design.fit(
        options["formula"],
        X,
        exclude=named_columns(*given.values()),
        unswept=named_columns(cluster),
        weight=outcome.weight,
        portion=portion,
        draws_gaps=options["n_hidden"] == 1,
        marker=outcome.exit * outcome.event / portion,
        **{name: options[name] for name in ("missing", "unseen", "trust")},
    )
    remedy = ", or pass time= and event= as column names, which are then not inputs"
    linear = rows.inputs[:, : len(design.names)]
    outcomes: dict[str, Any] = {"time": outcome.exit, "event": outcome.event}
    # After late entry, an input such as the age at entry can truly follow the time.
    rounded, trust = outcome.entry is None, options["trust"]
    check_outcomes(design.linear, linear, outcomes, outcome.weight, trust, remedy, rounded=rounded)
    if clusters is None and recurs_unmodelled(outcome, rows.groups, rows.slopes):
        clusters, weight = read_clusters(*reading, is_needed=True)
        outcome = replace(outcome, weight=weight, cluster=clusters)
    if not outcome.weight.all():
        rows, outcome = rows.take(outcome.weight > 0), outcome.take(outcome.weight > 0)

    # Under a free baseline the intervals cost only the varying effects, which need no fine tails.
    is_free = is_cox(rows, outcome, prior, options)
    stratum = None if is_free else rows.stratum
    has_tails = not (is_free and rows.varying.size)
    edges = interval_edges(options["intervals"], outcome, stratum, has_tails=has_tails)
    model = make_model(design, rows, outcome, edges, prior, options)
    if states is not None:
        model = replace(model, states=states)
        model = with_common_times(model) if isinstance(model, CoxModel) else model
    check_supported(model, options["method"], options["covariance"])
    if options["baseline"] == "auto" and options["method"] != "ml":
        check_strata(model)
    arguments = OutcomeArguments.remember(given, event_value, causes, options["trust"], X)
    arguments = replace(arguments, has_clusters=cluster is not None)
    problem = SurvivalProblem(model, design, arguments)
    for cause, part in zip(problem.causes, problem.parts, strict=False):
        if not part.outcome.event.any():
            raise ValueError(
                f"Every event of the cause {cause!r} has a weight of 0, so its hazard cannot be "
                "estimated. Leave it out of causes=."
            )
    if uses_prior:  # "ml" is R's coxph, whatever the design.
        check_matched_sets(model, trust)
    warn_of_tied_sets(model)
    _warn_of_late_groups(model)
    return adjusted(problem, options["random_state"])


def _warn_of_late_groups(model: SurvivalModel) -> None:
    """Say so if many whole groups were first seen when the frail had begun to die."""
    if (entry := model.outcome.entry) is None or not model.rows.groups.size:
        return
    early = model.follow_up.event_quantiles([0.1])[0]
    if (subject := model.outcome.subject) is not None:  # A later spell is no late entry.
        firsts = np.full(subject.max() + 1, np.inf)
        np.minimum.at(firsts, subject, entry)
        entry = firsts[subject]
    for codes in model.rows.groups.T:
        if np.mean(np.bincount(codes, entry < early) == 0) > _LATE_GROUPS:
            warn(
                "Many groups come under observation only after a late entry. The model takes "
                "their frailties as those of any group. If they were sampled because their "
                "members had survived, the frail are missing, and the groups' sd is too small."
            )
            return
