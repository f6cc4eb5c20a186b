"""Group terms, joint smooths, arithmetic and regression's formulas, and their priors."""

import formulaic
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from leapnet._additive.design import Design, parse_formula
from leapnet._additive.priors import FIXED, PriorOptions, TermPriors
from leapnet.priors import Gamma, HalfT, Normal

pytestmark = pytest.mark.filterwarnings("error", "ignore:.*cannot tell their own effects")

_rng, N = np.random.default_rng(0), 300
X = pd.DataFrame(
    {
        "age": _rng.normal(60, 8, N),
        "dose": _rng.uniform(0.1, 2, N),
        "arm": _rng.choice(["a", "b", "c"], N, p=[0.2, 0.5, 0.3]),
        "sex": _rng.choice(["f", "m"], N, p=[0.4, 0.6]),
        "site": _rng.integers(6, size=N),
        "ward": _rng.choice(["x", "y", "z"], N),
    }
)
WEAK = Normal(0, 2.5)


def recoded(table):
    """Change every origin, unit and reference level."""
    return table.assign(
        age=100 - table.age / 10,
        arm=pd.Categorical(table.arm, ["c", "a", "b"]),
        sex=pd.Categorical(table.sex, ["m", "f"]),
    )


def fit(formula, table=X, shared=WEAK, named=(), **options):
    design, rows = Design.fit(formula, table, response=True)
    options = PriorOptions(shared, False, dict(named), **options)
    return design, rows, TermPriors.of(design, rows.inputs, np.ones(len(rows)), options, None)


def scores(formula, table, new):
    """Return what each independent standard normal weight adds to new rows."""
    design, _, priors = fit(formula, table)
    return design.transform(new).inputs @ priors.basis


def covariance(formula, table, new):
    return (own := scores(formula, table, new)) @ own.T


@pytest.mark.parametrize(
    "effects", ["age", "1 + age + arm", "arm * age", "log(dose) + sex", "0 + arm", "0 + age + dose"]
)
def test_tied_effects_map_to_the_columns_of_lme4(effects):
    design, rows, priors = fit(f"({effects} | site)")
    (tied,) = design.group_sets
    expected = formulaic.model_matrix(effects, X).to_numpy(float)
    assert_allclose(rows.slopes, expected @ tied.matrix, atol=1e-10)
    assert_allclose(np.mean(rows.slopes**2, axis=0), 1)
    assert (rows.groups == X.site.to_numpy()[:, None]).all()
    assert {block.tie for block in priors.blocks} == {tied.tie} != {""}
    assert_allclose(design.transform(X[:7]).slopes, rows.slopes[:7])


@pytest.mark.parametrize("term", ["(age + arm | site)", "(age * arm | site)", "(sex || site)"])
def test_no_origin_or_reference_changes_what_group_effects_multiply(term):
    first, second = (fit(term, table)[1].slopes for table in (X, recoded(X)))
    assert_allclose(first * np.sign(first[0]), second * np.sign(second[0]), atol=1e-9)


def test_group_sets_have_the_labels_of_lme4():
    sets = fit("(age + sex | site) + (dose * sex || ward) + (1 | arm/sex)")[0].group_sets
    assert sets[0].sd_labels == ["sd(site)", "sd(age | site)", "sd(sex=m | site)"]
    assert sets[0].cor_labels == [
        f"cor({pair} | site)" for pair in ("1, age", "1, sex=m", "age, sex=m")
    ]
    rest = ["ward", "dose | ward", "sex | ward", "dose:sex | ward", "arm", "arm:sex"]
    assert [(own.tie, *own.sd_labels) for own in sets[1:]] == [("", f"sd({x})") for x in rest]


def test_independent_slopes_pivot_at_zero_or_between_two_levels():
    design, rows, _ = fit("(dose * sex || site)")
    sex, units = (X.sex == "m") - 0.5, [own.matrix.item() for own in design.group_sets]
    assert_allclose(rows.slopes / units, np.column_stack([np.ones(N), X.dose, sex, X.dose * sex]))


@pytest.mark.parametrize("formula", ["(age || site)", "(0 + age | site) + (1 | site)"])
def test_a_pivot_far_from_the_data_is_refused(formula):
    with pytest.raises(ValueError, match=r"\(1 \+ age \| site\).*centre age"):
        Design.fit(formula, X)
    assert len(Design.fit(formula, X, trust=["age"])[0].groups) == 2
    assert len(Design.fit(formula.replace("age", "I(age - 60)"), X)[0].groups) == 2


def test_nested_groups_are_combinations_of_labels():
    seen = X[(X.site != 2) | (X.ward != "y")]
    design, rows, _ = fit("(1 | site/ward)", seen)
    labels = seen.site.astype(str) + ":" + seen.ward
    assert_array_equal(design.groups[1].levels[rows.groups[:, 1]], labels)
    new = design.transform({"site": [2, 2, 9, 9, 9], "ward": ["y", "x", "x", "y", "x"]})
    assert (new.groups < 0).tolist() == [[False, True], [False, False]] + [[True, True]] * 3
    assert pd.factorize(new.new_groups[[0, 2, 3, 4], 1])[0].tolist() == [0, 1, 2, 1]
    assert design.transform({"site": [2]}, needs_groups=False).groups.tolist() == [[2, -1]]
    with pytest.raises(ValueError, match="lacks"):
        design.transform({"site": [2]})


def test_a_half_t_is_stated_on_the_log_precision():
    named = {"(1|site/ward)": HalfT(5, 0.5), "(1 | site)": Gamma(2, 3)}
    outer, inner, default = fit("(1 | site/ward) + (1 | arm)", named=named)[2].blocks
    assert (outer.shape, outer.rate, outer.tail) == (2, 3, np.inf)
    sds = np.geomspace(0.01, 30, 9)
    for block, df, scale in ((inner, 5, 0.5), (default, 3, 2.5)):
        t = sds**-2
        ours = block.shape * np.log(t) - block.tail * np.log1p(block.rate * t / block.tail)
        assert np.ptp(ours - stats.t.logpdf(sds, df, scale=scale) - np.log(sds)) < 1e-10


def test_a_left_side_is_computed_and_kept_from_the_dot():
    table = {"ill": [1.0, 2, 0], "size": [4.0, 5, 9], "x": [0.3, 0.1, 0.7]}
    left = parse_formula("cbind(ill, size - ill) ~ .", response=True).left
    assert_array_equal(left.arguments(lambda name: np.array(table[name])), [[1, 2, 0], [3, 3, 9]])
    assert fit("cbind(ill, size - ill) ~ . + log(size)", table)[0].names == ("x", "log(size)")
    assert parse_formula("log(`a b`) ~ x", response=True).left[::2] == ("log", ("a b",))
    assert parse_formula("~ x", response=True).left is None
    with pytest.raises(ValueError, match="part of the outcome"):
        fit("ill ~ x + ill", table)


@pytest.mark.parametrize(
    ("formula", "advice"),
    [
        ("sqrt(y) ~ x", "The left side is"),
        ("y + z ~ x", "The left side is"),
        ("cbind(y) ~ x", "successes, failures"),
        ("y ~ strata(g)", r"baseline hazard.*\(1 \| g\)"),
        ("y ~ tv(x)", "baseline hazard"),
        ("y ~ I(" + "-" * 5000 + "x)", "operands"),
    ],
)
def test_what_a_regression_cannot_have_is_refused(formula, advice):
    with pytest.raises(ValueError, match=advice):
        parse_formula(formula, response=True)


@pytest.mark.parametrize(
    "formula", ["0 + age", "age + arm + sex - 1", "0 + arm:sex", "0 + arm * age", "0 + age:arm"]
)
def test_columns_without_an_intercept_are_those_of_formulaic(formula):
    design, rows, _ = fit(formula)
    expected = formulaic.model_matrix(formula, X).to_numpy(float)
    assert_allclose(rows.inputs * design.linear.scale, expected)


@pytest.mark.parametrize("terms", ["age + arm + sex", "arm * age"])
def test_levels_in_place_of_the_intercept_have_the_prior_of_the_model_with_it(terms):
    expected = covariance(terms, X, X[:20]) + 10**2
    assert_allclose(covariance(f"0 + {terms}", X, X[:20]), expected)


def test_arithmetic_follows_the_usual_precedence():
    design, rows, _ = fit("I(-dose^2) + I(2^-age / 1e-20 * 3) + log(abs(dose - 3) + 1)")
    expected = [-(X.dose**2), 2**-X.age / 1e-20 * 3, np.log(4 - X.dose)]
    linear = design.linear
    assert_allclose(rows.inputs, (np.transpose(expected) - linear.center) / linear.scale, atol=1e-9)
    with pytest.raises(ValueError, match=r"I\(sqrt\(dose - 1\)\) is undefined"):
        fit("I(sqrt(dose-1))")


def test_the_prior_of_a_polynomial_ignores_the_origin():
    formula = "age + I(age^2) + I(age^3)"
    expected = covariance(formula, X, X[:20])
    assert_allclose(covariance(formula, recoded(X), recoded(X[:20])), expected, atol=1e-5)


@pytest.mark.parametrize("formula", ["arm * sex", "arm * sex * ward", "arm * sex * age"])
def test_an_empty_cell_keeps_a_prior_that_no_reference_changes(formula):
    is_empty = ((X.arm == "c") & (X.sex == "m")).to_numpy()
    seen = X[~is_empty]
    own = scores(formula, seen, X)
    assert_allclose(covariance(formula, recoded(seen), recoded(X)), own @ own.T, atol=1e-7)
    # What endless rows of the other cells would leave unknown.
    left = own - own @ np.linalg.pinv(own[~is_empty], 1e-9) @ own[~is_empty]
    assert np.linalg.norm(left[is_empty], axis=1).min() > 2.5


def test_an_empty_cell_is_centred_on_the_additive_model():
    cells = pd.DataFrame({"arm": list("aabb"), "sex": list("fmfm")})
    own = scores("arm * sex", cells.iloc[[0, 1, 1, 2, 2, 2]], cells)
    assert_allclose(np.abs([1, -1, -1, 1] @ own), [0, 0, 2 * 2.5], atol=1e-12)
    assert_allclose(own[:3, 2], 0, atol=1e-12)


def test_a_constant_input_keeps_its_prior():
    own = scores("age + dose", X.assign(dose=1.0), {"age": [60.0, 60.0], "dose": [1.0, 3.0]})
    assert_allclose(own[:, 1], [0, 2 * 2.5])


def test_only_what_a_dot_sweeps_in_is_shrunk_and_only_with_few_events():
    wide = np.random.default_rng(1).normal(size=(100, 41))
    priors = fit("x0 + .", wide, n_events=30)[2]
    assert priors.nodes.tolist() == [FIXED] + [0] * 40
    assert_allclose(priors.blocks[0].rate, 1 / 40)
    assert not fit("x0 + .", wide, n_events=100)[2].blocks
    assert not fit("+".join(f"x{k}" for k in range(41)), wide, n_events=30)[2].blocks
    blocks = fit("x0 + .", wide, Gamma(2, 3), n_events=30)[2].blocks
    assert [(block.name, block.shape) for block in blocks] == [("coef_precision", 2), ("dot", 1)]


def unexplained(formula, truth):
    columns = np.insert(fit(formula)[1].inputs, 0, 1, axis=1)
    return np.std(truth - columns @ np.linalg.lstsq(columns, truth)[0]) / np.std(truth)


def test_joint_smooths_hold_what_separate_ones_cannot():
    z = (X.age - 60) / 8
    for formula, truth in [
        ("s(age, dose)", np.sin(z * X.dose)),
        ("s(age, by=dose)", X.dose * np.cos(z)),
        ("s(age, by=arm)", np.where(X.arm == "a", np.cos(z), -np.cos(z)) + (X.arm == "b") * z),
    ]:
        assert unexplained(formula, truth) < unexplained("s(age) + s(dose) + arm", truth) / 3


def test_each_level_has_its_own_centred_curve_and_precision():
    design, rows, priors = fit("s(age, by=arm)", named={"s(age,by=arm)": Gamma(2, 3)})
    assert [(b.name, b.rate) for b in priors.blocks] == [(f"s(age):arm={x}", 3) for x in "abc"]
    for level, place in zip("abc", design.flexible.values(), strict=True):
        assert not rows.inputs[X.arm != level, place].any()
        assert_allclose(np.vander(X.age, 2).T @ rows.inputs[:, place], 0, atol=1e-8)


@pytest.mark.parametrize("formula", ["s(dose)", "s(dose, age)", "s(dose, by=sex)"])
def test_what_the_rows_cannot_tell_of_a_smooth_grows_with_the_distance(formula):
    design, rows, _ = fit(formula)
    new = design.transform({"dose": [1, 2.2, 3, -1], "age": [60] * 4, "sex": ["f"] * 4}).inputs
    inside, near, far, below = np.linalg.norm(new[:, ~rows.inputs.any(axis=0)], axis=1)
    assert 0 == inside < near < far / 4 and below > far
