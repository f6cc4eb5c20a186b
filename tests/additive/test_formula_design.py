"""The columns that formulas make, against formulaic, closed forms and their invariances."""

import json
import re
import warnings

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist
from scipy.stats import norm, rankdata

from leapnet._additive.design import Design
from leapnet._additive.priors import PriorOptions, TermPriors
from leapnet._additive.rows import Rows
from leapnet._data.features import Encoding
from leapnet._io.tree import Encoder, decode
from leapnet.exceptions import DataWarning
from leapnet.priors import Gamma, Normal

pytestmark = pytest.mark.filterwarnings("error", "ignore:Column .dose. has")

EVERY_TERM = (
    "arm * sex + s(age) + s(log(dose)) + C(ecog, 2) + tv(arm) + tv(age) + net(age, sex, arm) "
    "+ offset(log(dose)) + strata(site) + (1 | centre) + (0 + sex | centre) "
    "+ (age * arm | ecog:sex)"
)


def places(design, slot):
    return [place for term, place in design.flexible.items() if term.slot == slot]


def prior_basis(design, rows, weight, fixed):
    """Return the map from independent weights to coefficients, and each weight's term."""
    options = PriorOptions(Gamma(1, 1), True, dict.fromkeys(fixed, Normal(0, 1)))
    weight = np.ones(len(rows)) if weight is None else weight
    priors = TermPriors.of(design, rows.inputs, weight, options, None)
    return priors.basis, priors.owner


def make_table(n=240, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "age": rng.normal(60, 10, n),
            "dose": rng.lognormal(0, 2, n),
            "sex": rng.permutation(n) % 2,
            "arm": rng.choice(["a", "b", "c"], n, p=[0.2, 0.5, 0.3]),
            "ecog": rng.choice(4, n, p=[0.4, 0.3, 0.2, 0.1]),
            "site": rng.choice(["north", "south"], n, p=[0.7, 0.3]),
            "centre": rng.integers(100, 112, n),
        }
    )


X = make_table()
NEW = make_table(30, seed=1)
WEIGHT = np.random.default_rng(2).integers(0, 4, len(X)).astype(float)


def unscaled(design, rows):
    return rows.inputs[:, : len(design.names)] * design.linear.scale + design.linear.center


def assert_same_rows(left, right, atol=1e-12):
    for name, value in vars(left).items():
        if value is None:
            assert getattr(right, name) is None
        else:
            assert_allclose(getattr(right, name), value, rtol=0, atol=atol, err_msg=name)


def recoded(table):
    return table.assign(
        sex=1 - table.sex,
        arm=pd.Categorical(table.arm, ["c", "a", "b"]),
        site=(table.site == "north").astype(int),
    )


@pytest.mark.parametrize(
    "formula",
    [
        "age + arm + site + log(dose)",
        "arm * sex",
        "arm * site * age",
        "(age + arm) * C(ecog)",
        "arm:age",
        "age + age:arm",
        "site + site:arm",
        "age:dose + sex",
        "arm * site * sex - arm:site:sex",
        "log(dose) * arm + age:sex",
    ],
)
def test_linear_columns_are_those_of_formulaic(formula):
    design, rows = Design.fit(formula, X)
    oracle = formulaic.model_matrix(formula, X)
    for ours, theirs in (
        (rows, oracle),
        (design.transform(NEW), oracle.model_spec.get_model_matrix(NEW)),
    ):
        names = [re.sub(r"\[(?:T\.)?(\w+)\]", r"=\1", name) for name in theirs.columns[1:]]
        assert list(design.names) == [name.replace("C(ecog)", "ecog") for name in names]
        assert_allclose(unscaled(design, ours), theirs.to_numpy(float)[:, 1:], atol=1e-9)


def test_a_dot_is_the_plain_encoding():
    design, rows = Design.fit(".", X, exclude=["centre"], weight=WEIGHT)
    encoding, inputs = Encoding.fit(X, exclude=["centre"], weight=WEIGHT)
    assert (design.names, design.linear.source) == (encoding.names, encoding.source)
    assert_array_equal(rows.inputs, inputs)
    assert_array_equal(design.transform(NEW).inputs, encoding.transform(NEW))


def test_a_chosen_reference_holds_throughout():
    design, rows = Design.fit(
        'C(arm, "b") + arm:sex + sex + C(ecog, 2.0) + .', X[["arm", "sex", "ecog"]]
    )
    assert design.references == {"arm": "b", "ecog": "2"}
    assert design.names == (
        "arm=a",
        "arm=c",
        "sex",
        "ecog=0",
        "ecog=1",
        "ecog=3",
        "arm=a:sex",
        "arm=c:sex",
    )
    assert_allclose(unscaled(design, rows)[:, -1], (X.arm == "c") * X.sex, atol=1e-12)
    assert [term.variables for term in design.linear.terms][-1] == ("arm", "sex")


def prior_covariance(formula, table, new, fixed=()):
    design, rows = Design.fit(formula, table, weight=WEIGHT)
    basis, _ = prior_basis(design, rows, WEIGHT, fixed)
    scores = design.transform(new).inputs @ basis
    return scores @ scores.T


@pytest.mark.parametrize(
    "formula",
    [
        "arm + sex + age",
        "arm * sex * age",
        "arm * site + dose * age",
        "arm + arm:site",
        "arm + arm:age",
    ],
)
def test_no_coding_shift_or_scale_changes_the_prior_of_predictions(formula):
    def changed(table):
        site = pd.Categorical(table.site, ["south", "north"])
        return recoded(table).assign(age=2000 - 3 * table.age, dose=table.dose * 1e6, site=site)

    expected = prior_covariance(formula, X, NEW)
    assert_allclose(prior_covariance(formula, changed(X), changed(NEW)), expected, atol=1e-7)


@pytest.mark.parametrize("formula", ["arm:site + arm:C(ecog{})", "age:dose + age:C(ecog{})"])
def test_references_do_not_matter_where_margins_are_left_out(formula):
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        first, second = (prior_covariance(formula.format(level), X, NEW) for level in ("", ", 2"))
    assert_allclose(first, second, atol=1e-9)


def test_prior_scores_are_white_and_free_of_their_margins():
    design, rows = Design.fit("arm * age + sex + s(dose)", X, weight=WEIGHT)
    basis, owner = prior_basis(design, rows, WEIGHT, ())
    assert owner.tolist() == [0, 0, 1, 2, 3, 4, 4]
    covariance = np.cov(rows.inputs[:, :7] @ basis, rowvar=False, aweights=WEIGHT, ddof=0)
    for term in range(5):
        own = owner == term
        assert_allclose(covariance.diagonal()[own].mean(), 1)
    assert_allclose(covariance[5:, 5:], np.eye(2), atol=1e-10)
    levels = np.unique(rows.inputs[WEIGHT > 0, :2], axis=0) @ basis[:2, :2]
    assert_allclose(pdist(levels), pdist(levels)[0])
    assert_allclose(covariance[5:, :3], 0, atol=1e-10)
    assert not basis[:2, 2:5].any() and not basis[3:5, 5:].any()

    basis, _ = prior_basis(design, rows, WEIGHT, ["arm"])
    assert_allclose(basis[:2], np.eye(2, 7) * design.linear.scale[:2, None])
    assert basis[2, 5:].all()


def test_an_empty_cell_is_reported_and_keeps_its_weight():
    table = X[(X.arm != "c") | (X.site != "south")]
    with pytest.warns(DataWarning, match="'arm=c:site=south'"):
        design, rows = Design.fit("arm * site", table)
    assert design.linear.constant.tolist() == [False] * 4 + [True] and not rows.inputs[:, 4].any()
    assert prior_basis(design, rows, None, ())[0].shape == (5, 5)
    with pytest.warns(DataWarning, match="linear in earlier ones"):
        design, rows = Design.fit('C(arm, "c") * site', table)
    assert design.linear.aliased.sum() == 1
    assert prior_basis(design, rows, None, ())[0].shape == (5, 5)


def test_a_column_that_the_strata_absorb_is_aliased():
    with pytest.warns(DataWarning, match="strata: 'site=south'"):
        design, _ = Design.fit("age * site + strata(site)", X, weight=WEIGHT)
    assert design.linear.aliased.tolist() == [False, True, False]


@pytest.mark.parametrize("formula", ["auto", EVERY_TERM])
def test_each_term_is_centred_with_a_mean_square_of_one(formula):
    design, rows = Design.fit(formula, X, weight=WEIGHT)
    blocks = [rows.inputs[:, place] for place in places(design, "inputs")]
    blocks += [rows.varying[:, place] for place in places(design, "varying")]
    assert len(blocks) == 5
    for block in blocks:
        assert_allclose(np.average(block, axis=0, weights=WEIGHT), 0, atol=1e-12)
        assert_allclose(np.average(block**2, axis=0, weights=WEIGHT).sum(), 1)
    assert places(design, "inputs")[-1].stop == rows.inputs.shape[1]


@pytest.mark.parametrize("formula", ["auto", "tv(arm) + tv(sex, site) + net(sex, arm, site)"])
def test_no_coding_changes_the_bases(formula):
    assert X.sex.mean() == 0.5  # Frequency alone cannot orient a balanced column.
    first, second = Design.fit(formula, X)[0], Design.fit(formula, recoded(X))[0]
    left, right, start = first.transform(NEW), second.transform(recoded(NEW)), len(first.names)
    assert_allclose(left.inputs[:, start:], right.inputs[:, start:], atol=1e-8)
    assert_allclose(left.varying, right.varying, atol=1e-12)


@pytest.mark.parametrize("n", [240, 2600])
def test_row_order_is_irrelevant_and_weights_are_repeats(n):
    table = make_table(n).drop(columns="sex")
    rng = np.random.default_rng(3)
    weight = rng.choice(3, n, p=[0.1, 0.6, 0.3])
    repeated = table.iloc[rng.permutation(np.repeat(np.arange(n), weight))]
    weighted = Design.fit("auto", table, weight=weight.astype(float))[0]
    assert_same_rows(weighted.transform(NEW), Design.fit("auto", repeated)[0].transform(NEW), 1e-8)


def on_scales(table):
    """Round the measurements to few values, each of which then has its own rank."""
    return table.assign(age=(table.age / 3).round() * 3, dose=np.log(table.dose).round())


def test_knots_are_not_the_rows_own_values():
    design, _ = Design.fit("s(age) + tv(.) + net(age, dose)", X[["age", "dose"]][:100])
    features = [design.terms[0].feature, *design.terms[1].features, *design.terms[2].features]
    for feature in features:
        assert len(feature.knots) == 20 and not np.isin(feature.knots, X[["age", "dose"]]).any()


def stretched_ranks(values):
    ranks = (rankdata(values) - 0.5) / len(values)
    return 0.3 * ranks + 0.7 * (1 + norm.ppf(np.clip(ranks, 0.001, 0.999)) / norm.ppf(0.999)) / 2


def test_a_smooth_is_cosines_of_ranks_with_ramps_outside_the_data():
    table = on_scales(X[:80])
    design, rows = Design.fit("s(age) + s(ecog)", table)
    j = np.arange(1, 11)
    expected = np.cos(np.pi * j * stretched_ranks(table.age)[:, None]) * j**-1.5
    expected -= expected.mean(axis=0)
    assert_allclose(
        rows.inputs[:, 2:12], expected / np.sqrt(expected.var(axis=0).sum()), atol=1e-12
    )
    assert places(design, "inputs")[1] == slice(14, 19)
    far = design.transform({"age": [-1234.5, 1234.5], "ecog": [0, 0]}).inputs
    assert_allclose(far[:, 2:12], rows.inputs[[table.age.argmin(), table.age.argmax()], 2:12])
    assert not rows.inputs[:, 12:14].any()
    assert_array_equal(np.sign(far[:, 12:14]), np.eye(2))


def test_few_knots_follow_the_ranks_of_a_skewed_input():
    dose = make_table(5000).dose.to_numpy()
    design, rows = Design.fit("s(dose)", {"dose": dose})
    assert len(design.terms[0].feature.knots) <= 101
    exact = np.cos(np.pi * stretched_ranks(dose))
    assert np.corrcoef(rows.inputs[:, 1], exact)[0, 1] > 0.9999


def test_the_trend_is_the_slope_of_each_whole_smooth():
    design, rows = Design.fit("sex + s(age) + s(log(dose)) + net(age, sex)", X, weight=WEIGHT)
    weights = np.random.default_rng(4).normal(size=rows.inputs.shape[1])
    assert list(design.trends.values()) == [1, 2]
    for smooth, own in design.trends.items():
        place = design.flexible[smooth]
        curve = rows.inputs[:, place] @ weights[place]
        slope = np.polyfit(rows.inputs[:, own], curve, 1, w=np.sqrt(WEIGHT))[0]
        assert_allclose(smooth.slopes @ weights[place], slope)


def test_time_varying_columns_are_white_and_ranked_only_under_a_dot():
    table = on_scales(X[:100])[["dose", "arm"]]
    named, dotted = (Design.fit(f, table)[1].varying for f in ("tv(dose, arm)", "tv(.)"))
    for columns, values in ((named, table.dose), (dotted, rankdata(table.dose))):
        assert_allclose(np.corrcoef(columns[:, 0], values)[0, 1], 1)
        assert_allclose(columns.var(axis=0), 1 / 3)
        assert abs(columns[:, 1] @ columns[:, 2]) < 1e-12


def test_the_network_holds_interactions_and_no_linear_part():
    table = on_scales(X[:100])[["age", "dose", "sex"]]
    design, rows = Design.fit("net(.)", table)
    units = rows.inputs[:, places(design, "inputs")[0]]
    ranks = rankdata(table, axis=0) - 50.5
    assert_allclose(ranks.T @ units, 0, atol=1e-7)
    gram = units.T @ units
    assert_allclose(gram, np.diag(np.sort(gram.diagonal())[::-1]), atol=1e-9)
    product = ranks[:, 0] * ranks[:, 2]
    fitted = np.column_stack([np.ones(100), ranks, units[:, :20]])
    assert np.linalg.lstsq(fitted, product)[1][0] < 0.02 * product.var() * 100


def test_auto_drops_the_terms_that_find_nothing():
    design, rows = Design.fit("auto", X[["sex"]])
    assert [term.label for term in design.terms] == ["tv(.)"]
    design, rows = Design.fit("auto", X[["age"]], exclude=["age"])
    assert design.encoding is None and rows.inputs.shape == rows.varying.shape == (len(X), 0)
    assert len(design.transform(NEW)) == len(NEW)
    design, _ = Design.fit("auto", np.random.default_rng(5).normal(size=(15, 12)))
    assert {term.kind for term in design.terms if term.slot == "inputs"} == {"s"}


def test_offsets_strata_and_groups():
    formula = "offset(log(dose)) + offset(age) + strata(site) + strata(sex, site) + (1 | centre)"
    design, rows = Design.fit(
        f"{formula} + (0 + age | ecog) + (0 + site | centre)", X, weight=WEIGHT, trust=["offset"]
    )
    kept = WEIGHT > 0
    assert_allclose(rows.offset[kept], (np.log(X.dose) + X.age)[kept])
    assert design.terms[-1].variables == ("site", "sex") and design.names == ()
    labels = "site=" + X.site + ", sex=" + X.sex.astype(str)
    assert_array_equal(np.array(design.strata)[rows.stratum[kept]], labels[kept])
    slopes = (np.ones(len(X)), X.age, (X.site == "south") - 0.5)
    for index, (term, x) in enumerate(zip(design.groups, slopes, strict=True)):
        assert_array_equal(term.levels[rows.groups[:, index]], X[term.column])
        assert_allclose(term.scale, np.sqrt(np.average(x * x, weights=WEIGHT)))
        assert_allclose(rows.slopes[kept, index] * term.scale, x[kept])
    assert design.transform(NEW.assign(centre=7)).groups[0].tolist() == [-1, NEW.ecog[0], -1]
    assert Design.fit("(1 | centre)", X, exclude=["centre"])[0].columns == ("centre",)


def test_an_unseen_stratum_is_refused():
    design, _ = Design.fit("strata(site, sex)", X[(X.site == "north") | (X.sex == 0)])
    for site, sex in (("south", 1), ("east", 0), ("south", 2)):
        with pytest.raises(ValueError, match=rf"in 1 row \(position 1\), such as site='{site}'"):
            design.transform({"site": ["north", site], "sex": [1, sex]})


def test_rows_of_weight_zero_have_no_say():
    idle = WEIGHT == 0
    spoilt = X.assign(
        dose=X.dose.mask(idle, -1),
        age=X.age.mask(idle),
        arm=X.arm.mask(idle, "z"),
        site=X.site.mask(idle),
        centre=X.centre.mask(idle),
    )
    design, rows = Design.fit(EVERY_TERM, spoilt, weight=WEIGHT)
    expected = Design.fit(EVERY_TERM, X[~idle], weight=WEIGHT[~idle])[1]
    assert_same_rows(rows.take(~idle), expected, 1e-8)
    assert not rows.inputs[idle].any() and not rows.varying[idle].any()
    assert design.strata == ("site=north", "site=south")


@pytest.mark.parametrize("formula", ["log(dose)", "offset(log(dose))"])
def test_a_logarithm_names_the_rows_that_have_none(formula):
    bad = X.assign(dose=X.dose.mask(X.index.isin([3, 8]), 0))
    message = r"log\(dose\) needs positive values.*2 rows \(positions 3, 8\)"
    with pytest.raises(ValueError, match=message):
        Design.fit(formula, bad)
    with pytest.raises(ValueError, match=message):
        Design.fit(formula, X)[0].transform(bad)


def test_gaps_and_unseen_levels_follow_the_encoding():
    formula, gappy = (
        "arm * log(dose) + tv(arm) + C(ecog)",
        {"arm": ["a"], "dose": [None], "ecog": [None]},
    )
    strict = Design.fit(formula, X)[0]
    with pytest.raises(ValueError, match="Column 'dose' in 1 row"):
        strict.transform(gappy)
    with pytest.raises(ValueError, match="unseen at fit"):
        strict.transform(NEW.assign(ecog=9))
    design = Design.fit(formula, X[:-1], missing="impute", unseen="average")[0]
    filled = dict(zip(design.names, unscaled(design, design.transform(gappy))[0], strict=True))
    assert_allclose([filled["arm=b"], filled["arm=c"]], 0, atol=1e-12)
    assert np.log(X.dose.min()) < filled["log(dose)"] < np.log(X.dose.max())
    assert 0 < sum(filled[f"ecog={level}"] for level in (1, 2, 3)) < 1  # a mix of levels
    average = design.transform(NEW.assign(arm="new"))
    assert_allclose(np.hstack([average.inputs[:, :2], average.varying]), 0, atol=1e-12)


def test_columns_that_are_not_named_are_not_read():
    table = X.assign(notes=[{"any": "thing"}] * len(X), empty=np.nan)
    design, rows = Design.fit("sex + strata(site)", table)
    assert design.fitted_attributes()["feature_names_in_"].tolist() == ["sex", "site"]
    assert_same_rows(rows, design.transform(X[["site", "sex"]]))
    with pytest.raises(ValueError, match=r"lacks 1 of the columns.*'site'"):
        design.transform(X[["sex"]])
    with pytest.raises(ValueError, match="holds dates"):
        Design.fit("day", {"day": np.arange(5).astype("M8[D]")})


def test_an_array_has_numbered_columns():
    array = X[["age", "dose", "sex", "ecog"]].to_numpy()
    design, rows = Design.fit("x0 * C(x3) + strata(x2)", array)
    assert_same_rows(rows, Design.fit("age * C(ecog) + strata(sex)", X)[1])
    assert_same_rows(rows, design.transform(array))
    with pytest.raises(ValueError, match="expecting 4 features"):
        design.transform(array[:, [0, 2, 3]])


def test_a_row_is_the_same_in_any_container_and_alone():
    design, rows = Design.fit(EVERY_TERM, X)
    columns = X.to_dict("list")
    for table in (columns, pl.DataFrame(columns), X.to_records(index=False)):
        assert_same_rows(rows, Design.fit(EVERY_TERM, table)[1])
        assert_same_rows(rows, design.transform(table))
    for part in (slice(5, 6), slice(0)):
        assert_same_rows(rows.take(part), design.transform(X[part]))


@pytest.mark.parametrize("formula", [EVERY_TERM, "auto", "1"])
def test_a_record_restores_the_design_without_its_formula(formula):
    design, rows = Design.fit(formula, X)
    encoder = Encoder()
    tree = json.loads(json.dumps(encoder.encode(design.record(), "design")))
    restored = Design.from_record(decode(tree, encoder.arrays.__getitem__))
    assert_same_rows(design.transform(NEW), restored.transform(NEW), atol=0)
    for name in ("names", "references", "strata", "variables"):
        assert getattr(restored, name) == getattr(design, name)
    assert restored.linear.terms == design.linear.terms
    assert list(restored.flexible.values()) == list(design.flexible.values())
    assert_array_equal(*([smooth.slopes for smooth in d.trends] for d in (design, restored)))
    assert_array_equal(*(prior_basis(d, rows, None, ())[0] for d in (design, restored)))


def test_plain_rows_have_only_inputs():
    rows = Rows.plain(np.arange(6.0).reshape(3, 2)).take([2, 0])
    assert len(rows) == 2 and rows.inputs[0, 0] == 4 and rows.offset is rows.stratum is None
    assert rows.varying.shape == rows.groups.shape == rows.slopes.shape == (2, 0)
