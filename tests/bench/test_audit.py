"""The audit's own parts, and a slice of it. A right product fails a cell once in 16,000 runs."""

from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose

from bench.audit import designs, judge, planted, references, report
from bench.audit.designs import FACTORS, Design
from bench.audit.study import Answer

# Between them they have every outcome, and most settings.
SLICE = [
    "right,method=ml,ties=some,entry=late,strata=few,weights=sampling",
    "right,groups=many,weights=groups",
    "causes,term=interaction,method=laplace,hazard=plateau,weights=clusters",
    "interval,term=offset,method=laplace,hazard=falling,strata=few",
    "states,method=laplace,size=small,ties=heavy",
    "recovery,method=laplace,size=small,hazard=rising",
    "recurrent,term=tv,method=laplace,size=small",
    "gaussian,term=by,input=skewed",
    "student,weights=clusters",
    "binomial,term=dot,groups=slopes",
    "poisson,weights=sampling",
    "negative_binomial,term=offset,groups=many",
    "ordinal,method=laplace,gaps=category",
    "linear_network,term=dot,size=small",
    "multitask,groups=many,levels=rare",
]


def test_every_feasible_pair_of_settings_is_in_some_design():
    covered = set().union(*(design.pairs for design in designs.covering()))
    for first, second in combinations(FACTORS, 2):
        for pair in ({first: a, second: b} for a in FACTORS[first] for b in FACTORS[second]):
            is_covered = tuple(pair.items()) in covered or tuple(pair.items())[::-1] in covered
            assert is_covered == designs.is_feasible(pair), pair
    assert all(Design.named(design.name) == design for design in designs.all_designs())


@pytest.mark.parametrize("design", designs.refused(), ids=lambda design: design.name)
def test_what_the_designs_leave_out_is_refused_with_its_cause(design):
    record = judge.audit(design, looks=(1,))
    assert sum(record["refused"].values()) == 2 and not judge.failures(record)


@pytest.mark.parametrize(
    "name", ["causes,hazard=falling", "recovery,ties=heavy,term=tv", "states,hazard=rising"]
)
def test_simulated_subjects_are_where_the_true_chances_say(name):
    study = judge.study_of(Design.named(name), 0)
    n, hazards = 20_000, study.hazards
    monthly = hazards.monthly(study.probes[:1])
    spells = hazards.histories(monthly.repeat(n, axis=1))
    moves = spells[(spells["to"] >= 0) & (spells["stop"] <= 30)].sort_values("stop")
    states = moves.groupby("id")["to"].last().reindex(range(n), fill_value=0)
    assert_allclose(np.bincount(states) / n, hazards.chances(monthly)[0, 30], atol=0.014)


@pytest.mark.parametrize(("bias", "spread", "fails"), [(0, 1, 0), (1.2, 1, 1), (0, 1.7, 1)])
def test_the_judge_passes_right_intervals_and_fails_wrong_ones(bias, spread, fails):
    cell = {}
    for errors in np.random.default_rng(0).normal(bias, spread, (48, 3)):
        answer = Answer("coefficients", "x", 0.0, errors, (errors - 1.96, errors + 1.96))
        for (_, label), row in judge.errors_of([answer]).items():
            cell.setdefault(label, []).append(row)
    record = {"design": "right", "broken": [], "cells": {"coefficients": cell}}
    assert len(judge.failures(record)) == fails
    assert ("`right`: coefficients: x" in report.table([record])) == fails


def test_an_error_that_is_no_refusal_fails(monkeypatch):
    monkeypatch.setattr("leapnet._survival.reading.portions", lambda _: np.ones(3))
    record = judge.audit(Design(), looks=())
    assert not record["refused"] and judge.failures(record)[0].startswith("ValueError at")


@pytest.mark.slow
@pytest.mark.parametrize("name", SLICE)
def test_a_slice_of_the_audit_passes(name):
    record = judge.audit(Design.named(name), looks=(5,))
    assert len(record["cells"]) >= 3 and not record["refused"] and not judge.failures(record)


@pytest.mark.slow
def test_effects_and_their_errors_are_those_of_r():
    for name in references.stored():
        if (design := Design.named(name)).method != "variational" and design.groups == "none":
            study = judge.study_of(design, 0)
            assert not references.disagreements(study, study.fit(study.table, 0)), name


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "Heavy ties are taken as exact",
        "An unseen group's survivors keep everyone's frailty",
        "Spells are averaged as if subjects",
        "Sampling weights are taken as counts",
    ],
)
def test_a_planted_fault_is_caught(name):
    assert planted.caught(name)
