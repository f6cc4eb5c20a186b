"""Contrasts in subgroups, for survival and regression, and their forest plot."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from leapnet import Regression, SurvivalNetwork, plots
from tests.survival.test_clinical import STATUS, read

pytestmark = pytest.mark.filterwarnings("error")

ARMS = ("rx", "Obs", "Lev+5FU")
QUICK = {"method": "laplace", "n_draws": 250, "random_state": 0}


@pytest.fixture(scope="module")
def colon():
    return read("colon")


@pytest.fixture(scope="module")
def model(colon):
    return SurvivalNetwork(formula="rx * sex + age + node4", **QUICK).fit(colon, **STATUS)


def test_each_subgroup_is_the_contrast_of_its_rows(model, colon):
    table = model.contrast(colon, *ARMS, what="survival", at=[365, 1826], by="sex")
    assert table.index == ["0, t=365", "0, t=1826", "1, t=365", "1, t=1826"]
    for sex, rows in colon.groupby("sex"):
        own, places = (
            model.contrast(rows, *ARMS, what="survival", at=[365, 1826]),
            2 * sex + np.arange(2),
        )
        for name in own.columns:
            assert_allclose(table[name][places], own[name])
        assert_array_equal(table["rows"][places], len(rows))
        assert_array_equal(table["events"][places], model._view().outcome(rows, None).event.sum())
    assert "events" not in model.contrast(colon[["rx", "sex", "age", "node4"]], *ARMS, by="sex")


def test_hazard_ratios_differ_as_the_interaction_does(model, colon):
    table = model.contrast(colon, *ARMS, what="hazard_ratio", at=365, by="sex")
    coef = dict(zip(model.input_names_, model.posterior_["coef"].T, strict=True))
    assert table["1", "p_exceeds_first"] == np.mean(coef["rx=Lev+5FU:sex"] > coef["rx=Obs:sex"])
    assert "no interaction" not in " ".join(table.notes)
    for by, is_assumed in ((colon.age > 60, True), (colon.sex.map({0: "f", 1: "m"}), False)):
        table = model.contrast(colon, *ARMS, what="hazard_ratio", at=365, by=by)
        assert ("no interaction" in " ".join(table.notes)) == is_assumed


def test_a_subject_counts_once_with_all_its_events():
    cgd = read("cgd")
    spells = {"entry": "tstart", "time": "tstop", "event": "status", "subject": "id"}
    fitted = SurvivalNetwork(formula="treat", **QUICK).fit(cgd, **spells)
    table = fitted.contrast(cgd, "treat", *cgd.treat.unique(), by=cgd.id % 2)
    assert_array_equal(table["rows"], cgd.groupby(cgd.id % 2).id.nunique())
    assert_array_equal(table["events"], cgd.groupby(cgd.id % 2).status.sum())


def test_the_forest_shows_the_contrasts(model, colon):
    colon = colon.assign(dead=model._view().outcome(colon, None).event)
    logistic = Regression("dead ~ rx * sex + node4", family="binomial", **QUICK).fit(colon)
    for fitted, options in ((model, {"what": "rmst", "at": 1826}), (logistic, {"what": "ratio"})):
        ax = plots.subgroups(fitted, colon, *ARMS, by=["sex", "node4"], **options)
        labels = [text.get_text().strip() for text in ax.get_yticklabels()]
        assert labels == ["All", "sex", "0", "1", "node4 *", "0", "1"]
        table = fitted.contrast(colon, *ARMS, by="node4", **options)
        assert_allclose(ax.collections[1].get_offsets()[2:, 0], table["estimate"])
        texts = {text.get_text() for text in ax.texts}
        assert {"929", *map(str, colon.groupby("node4").dead.sum())} <= texts
    with pytest.raises(ValueError, match="one time"):
        plots.subgroups(model, colon, *ARMS, by="sex", at=[1, 2])
