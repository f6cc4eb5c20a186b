"""The grammar of formulas, its limits, and where its errors point."""

import sys
import time
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leapnet._additive.design import MAX_COLUMNS, Design
from leapnet._additive.design import parse_formula as parse
from leapnet._additive.formula.syntax import MAX_DEPTH, MAX_LENGTH, MAX_ORDER, MAX_TERMS
from leapnet.exceptions import DataWarning

_rng = np.random.default_rng(0)
TABLE = {
    "age": _rng.uniform(30, 80, 40),
    "dose": _rng.lognormal(size=40),
    "sex": np.arange(40) % 2,
    "arm": _rng.choice(["control", "low", "high"], 40),
    "centre": np.arange(40) // 10,
    "blood-pressure": _rng.normal(size=40),
    "time": _rng.exponential(size=40),
}
SEEDED = settings(derandomize=True, database=None, deadline=2000, max_examples=200)

NAMES = ["age", "dose", "sex", "arm", "centre", "`blood-pressure`", "."]
FUNCTIONS = ("C", "I", "log", "net", "offset", "ridge", "s", "strata", "tv")
PIECES = [*NAMES, *(f"{name}(" for name in FUNCTIONS), *"+-*:(),|01~^/=`' ", '"low"', "time"]
ATOMS = [*NAMES, "1", "log(dose)", "C(sex)", 'C(arm, "low")', "(1 | centre)", "(0 + age | sex)"]
ATOMS += ["offset(log(age))", "strata(centre)", "s(age)", "s(.)"]
ATOMS += [
    "(arm * dose | centre:sex)",
    "(dose || sex)",
    "s(age, by=arm)",
    "s(age, dose)",
    "I(age^2)",
]
NEARLY_FORMULAS = st.recursive(
    st.sampled_from(ATOMS),
    lambda inner: (
        st.builds("{} {} {}".format, inner, st.sampled_from("++-*:"), inner)
        | st.builds("{}({})".format, st.sampled_from(["", "ridge", "tv", "s"]), inner)
    ),
    max_leaves=6,
)


def fit(formula, table=TABLE):
    return Design.fit(formula, table, exclude=["time"])


def labels(formula):
    design, _ = fit(formula)
    terms = (*design.linear.terms, *design.flexible, *design.groups)
    return " ".join(term.label + "*" * getattr(term, "is_ridge", False) for term in terms)


def pointed_at(error):
    *_, shown, caret = str(error).split("\n")
    assert caret.strip() == "^"
    return shown[len(caret) - 1 :]


@SEEDED
@given(st.text(max_size=40) | st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_any_text_is_a_formula_or_an_error_with_a_place(text):
    try:
        formula = parse(text)
    except ValueError as error:
        pointed_at(error)
    else:
        assert all(0 <= node.at < len(formula.text) for node in formula.root.walk())


@SEEDED
@given(NEARLY_FORMULAS)
def test_any_mix_of_terms_is_a_design_or_an_error_with_a_place(text):
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DataWarning)
            design, rows = fit(text)
    except ValueError as error:
        pointed_at(error)
        return
    again = design.transform({column: TABLE[column] for column in (*design.columns, "time")})
    np.testing.assert_allclose(again.inputs, rows.inputs, atol=1e-12)
    np.testing.assert_allclose(again.varying, rows.varying, atol=1e-12)
    assert np.isfinite(rows.inputs).all() and rows.inputs.flags.c_contiguous


def test_no_text_is_run(monkeypatch):
    monkeypatch.setattr(sys, "formula_ran", False, raising=False)
    code = "setattr(__import__('sys'), 'formula_ran', True)"
    for form in ("{}", "I({})", "{{{}}}", "log({})", "C(arm, {})", 'C(arm, "{}")', "`{}`"):
        with pytest.raises(ValueError, match=r"\^"):
            fit(form.format(code))
    assert fit(f"`{code}`", {code: TABLE["age"]})[0].names == (code,)
    assert not sys.formula_ran


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("1", ""),
        ("arm:sex + sex + arm + sex:arm", "sex arm arm:sex"),
        ("(age + arm) * sex", "age arm sex age:sex arm:sex"),
        ("age * sex * dose - age:sex:dose - sex:dose", "age sex dose age:sex age:dose"),
        (". - age - time", "dose sex arm centre blood-pressure"),
        (". + strata(sex) + offset(log(dose)) + (1 | centre)", "age arm blood-pressure centre"),
        ("-dose + s(.)", "age blood-pressure s(age) s(blood-pressure)"),
        ("s(.) - s(age) - dose", "age blood-pressure s(blood-pressure)"),
        ("s(log(dose)) + tv(arm) + tv(arm)", "log(dose) arm s(log(dose)) tv(arm)"),
        ("s(age) + ridge(sex, age) + arm", "age* sex* arm s(age)"),
        ("arm + ridge(. - arm - (age + dose + sex))", "arm centre* blood-pressure*"),
        ("ridge(age * sex)", "age* sex* age:sex*"),
        ("(age | centre/sex)", "centre age | centre centre:sex age | centre:sex"),
        ("(1 + dose || centre)", "centre dose | centre"),
        ("s(age, dose)", "age dose s(age, dose)"),
        ("s(age, by=dose)", "dose age:dose s(age):dose"),
        ("s(age, by=C(sex))", "age sex age:sex s(age):sex=0 s(age):sex=1"),
        ("I(age**2) + I(age^2) + I(age) + log(dose+1)", "I(age^2) age log(dose + 1)"),
        ("net(age, C(centre))", "age centre net(age, centre)"),
        ("(1 | centre) +\n (0 + age | centre)", "centre age | centre"),
        (
            " auto ",
            "age* dose* sex* arm* centre* blood-pressure* "
            "s(age) s(dose) s(blood-pressure) net(.) tv(.)",
        ),
    ],
)
def test_terms(formula, expected):
    assert labels(formula) == expected


@pytest.mark.parametrize(
    ("formula", "place", "advice"),
    [
        ("", "", 'is "1"'),
        ("time ~ age", "~ age", "right-hand side only"),
        ("age + time", "time", "part of the outcome"),
        ("strata(time)", "time)", "part of the outcome"),
        ("sex + s(aeg)", "aeg)", "Did you mean age?"),
        ("AGE", "AGE", "Did you mean age?"),
        ("(1 | center)", "center)", "Did you mean centre?"),
        ("age + blood-pressure", "blood-pressure", "Did you mean `blood-pressure`?"),
        (". - agee", "agee", "Did you mean age?"),
        ("auto + age", "auto + age", "ridge(.) + s(.)"),
        ("age + stratta(sex)", "stratta(sex)", "Did you mean strata(...)?"),
        ("factor(sex)", "factor(sex)", "Did you mean C(x)?"),
        ("age +", "", "Expected a term"),
        ("age sex", "sex", "backquotes"),
        ("(age + sex", "", "Expected + or )"),
        ("age + `sex", "`sex", "never closed"),
        ("age^2", "^2", "s(x)"),
        ("age - 1", "1", "baseline hazard"),
        ("0 + age", "0 + age", "baseline hazard"),
        ("(1 | centre + sex)", "+ sex)", "a term each"),
        ("(0 | centre)", "0 | centre)", "no effect"),
        ("(s(age) | centre)", "s(age)", "cannot be part of a group term"),
        ("(1 | centre) + (age | centre)", "centre)", "two terms (1 | centre)"),
        ("(age + I(2 * age) | centre)", "centre)", "linear in each other"),
        ("I(age * dose)", "age * dose)", "one column"),
        ("I(sin(age))", "sin(age))", "Arithmetic knows"),
        ("I(arm^2)", "arm^2)", "should hold numbers"),
        ("age + 1 | centre", "| centre", "brackets"),
        ("arm * s(age)", "s(age)", "cannot be part of an interaction"),
        ("tv(arm:sex)", "arm:sex)", "no interactions"),
        ("s(age, bs=5)", ", bs=5)", "It takes by= and k="),
        ("s(age, k=5, k=6)", ", k=6)", "each once"),
        ("s(age, k=5, dose)", ", dose)", "after its columns"),
        ("s(age, k=101)", "101)", "from 3 to 100"),
        ("s(age, k=4.5)", "4.5)", "whole number"),
        ("s(age, dose, sex)", "sex)", "net(...)"),
        ("s(age, by=age)", "s(age", "must differ"),
        ("s(age, arm)", "s(age", "needs numbers"),
        ("s(age + dose)", "age + dose)", "s(a) + s(b)"),
        ("s(sex)", "sex)", "3 different values"),
        ("s(arm)", "arm)", "needs numbers"),
        ("s(age) - age", "age) - age", "cannot be removed"),
        ("tv(.) - tv(age)", "- tv(age)", "tv(. - x)"),
        ("sex + net(age)", "net(age)", "two or more inputs"),
        ("s(. - age - dose - `blood-pressure`)", ". - age", "No suitable column"),
        ("log(arm)", "arm)", "should hold numbers"),
        ('C(arm, "Low")', 'arm, "Low")', "Did you mean 'low'?"),
        ("C(sex, 0) + C(sex, 1):age", "sex, 1):age", "already has the reference '0'"),
        ("C(centre) + tv(centre)", "centre)", "both as numbers and as categories"),
    ],
)
def test_errors_point_at_the_place_and_give_advice(formula, place, advice):
    with pytest.raises(ValueError) as caught:
        fit(formula)
    assert advice in str(caught.value)
    rest = pointed_at(caught.value)
    assert rest.startswith(place) if place else not rest


def test_the_caret_keeps_its_place_in_long_and_wide_text():
    with pytest.raises(ValueError) as caught:
        parse("age +\n\t" * 100 + "$" + " + age" * 100)
    assert pointed_at(caught.value).startswith("$") and len(str(caught.value)) < 400
    with pytest.raises(ValueError) as caught:
        parse("年齢 + $")
    assert str(caught.value).endswith("\n" + " " * (4 + 7) + "^")


@pytest.mark.parametrize("formula", [1, b"age", ["age"]])
def test_a_formula_is_text(formula):
    with pytest.raises(TypeError, match="formula must be text"):
        parse(formula)


def test_limits_are_met_before_any_work():
    wide = {f"x{k}": np.arange(3.0) * k for k in range(200)}
    many = "(" + "+".join(list(wide)[:30]) + ")"
    levels = {"a": np.arange(400) % 200, "b": np.arange(400) // 2, "c": np.arange(400) % 7}
    cases = [
        ("a+" * MAX_LENGTH, wide, f"{MAX_LENGTH:,} characters"),
        ("(" * 5000 + "a" + ")" * 5000, wide, f"{MAX_DEPTH} deep"),
        ("ridge(" * 5000, wide, f"{MAX_DEPTH} deep"),
        ("*".join(wide), wide, f"{MAX_ORDER} variables"),
        ("(x0:x1:x2:x3):(x4:x5:x6)", wide, f"{MAX_ORDER} variables"),
        ("*".join([many] * 6), wide, f"{MAX_TERMS:,} terms"),
        (".:.", wide, f"{MAX_TERMS:,} terms"),
        ("C(a):C(b) + C(c)", levels, f"{MAX_COLUMNS:,} columns"),
        ("C(a)", {"a": np.arange(100_000) // 2}, f"{MAX_COLUMNS:,} columns"),
    ]
    start = time.process_time()
    for formula, table, limit in cases:
        with warnings.catch_warnings(), pytest.raises(ValueError, match=limit):
            warnings.simplefilter("ignore", DataWarning)
            fit(formula, table)
    assert time.process_time() - start < 10
    assert labels("(" * (MAX_DEPTH - 1) + "age" + ")" * (MAX_DEPTH - 1)) == "age"
    assert labels("+".join(["age"] * (MAX_LENGTH // 4))) == "age"
