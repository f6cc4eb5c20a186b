"""Cross-validate three survival networks against ridge Cox and a random survival forest.

    python -m bench.clinical

The data sets come from the SurvSet package. They were listed before any was run: varied in
disease, size, number of inputs and share of events, with one row per patient. Every model gets
the same folds and the same matrix: categories one-hot, gaps filled with training medians.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from sklearn.model_selection import RepeatedStratifiedKFold, StratifiedKFold
from sksurv.ensemble import RandomSurvivalForest
from sksurv.linear_model import CoxnetSurvivalAnalysis, CoxPHSurvivalAnalysis
from SurvSet.data import SurvLoader
from threadpoolctl import threadpool_limits

from leapnet import SurvivalNetwork, survival_target
from leapnet.exceptions import DataWarning
from leapnet.metrics import concordance, integrated_brier_score

DATA_SETS = {
    "veteran": "lung cancer",
    "cancer": "lung cancer",
    "GBSG2": "breast cancer",
    "rott2": "breast cancer",
    "nki70": "breast cancer, gene expression",
    "wpbc": "breast cancer, cell images",
    "colon": "colon cancer",
    "ova": "ovarian cancer",
    "Melanoma": "melanoma",
    "prostate": "prostate cancer",
    "follic": "follicular lymphoma",
    "whas500": "heart attack",
    "TRACE": "heart attack",
    "cost": "stroke",
    "pbc": "biliary cirrhosis",
    "actg": "HIV",
}
PEERS = ("ridge", "forest")
METHODS = {
    "default": {},
    "shrunk": {"formula": "ridge(.)"},
    "auto": {"formula": "auto", "method": "laplace"},
}
PENALTIES = np.geomspace(100, 1e-3, 21)


def partial_log_likelihoods(linear, y):
    """Return Breslow's partial log-likelihood for each column of linear predictors."""
    order = np.argsort(-y["time"])
    linear, time, event = linear[order], y["time"][order], y["event"][order]
    at_risk = np.logaddexp.accumulate(linear)[np.searchsorted(-time, -time, side="right") - 1]
    return (linear - at_risk)[event].sum(axis=0)


def fit_ridge(X, y):
    """Choose the penalty as cv.glmnet does: by cross-validated partial likelihood."""
    scores = np.zeros(len(PENALTIES))
    for train, _ in StratifiedKFold(5, shuffle=True, random_state=0).split(X, y["event"]):
        path = CoxnetSurvivalAnalysis(alphas=PENALTIES, l1_ratio=1e-9).fit(X[train], y[train])
        linear, reached = X @ path.coef_, path.coef_.shape[1]
        scores[:reached] += partial_log_likelihoods(linear, y)
        scores[:reached] -= partial_log_likelihoods(linear[train], y[train])
        scores[reached:] = -np.inf
    return CoxPHSurvivalAnalysis(alpha=len(X) * PENALTIES[scores.argmax()]).fit(X, y)


def predict(name, X, y, X_test, times):
    """Fit one model, and return its risks and survival curves for the test rows."""
    if name in METHODS:
        model = SurvivalNetwork(**METHODS[name], random_state=0, n_threads=1, progress=False)
        model.fit(X, y)
        return model.predict(X_test), model.predict_survival(X_test, times)
    if name == "ridge":
        model = fit_ridge(X, y)
    else:
        # Leaves of 15 are the default of the forest's authors, in randomForestSRC.
        model = RandomSurvivalForest(200, min_samples_leaf=15, random_state=0).fit(X, y)
    steps = np.insert(model.predict_survival_function(X_test, return_array=True), 0, 1.0, axis=1)
    return model.predict(X_test), steps[:, np.searchsorted(model.unique_times_, times, "right")]


def cross_validate(data_set, models, repeats):
    frame = SurvLoader().load_dataset(ds_name=data_set)["df"]
    y = survival_target(frame["time"], frame["event"] > 0)  # follic has two kinds of event
    factors = pd.get_dummies(frame.filter(regex="^fac_").astype(str).assign(_="_"), drop_first=True)
    inputs = frame.filter(regex="^num_").join(factors).astype(float)
    times = np.linspace(*np.quantile(y["time"][y["event"]], [0.05, 0.9]), 30)
    folds = RepeatedStratifiedKFold(n_splits=5, n_repeats=repeats, random_state=0)
    for train, test in folds.split(inputs, y["event"]):
        X = inputs.fillna(inputs.iloc[train].median()).to_numpy()
        X = X[:, X[train].std(axis=0) > 0]
        X = (X - X[train].mean(axis=0)) / X[train].std(axis=0)
        for name in models:
            risk, curves = predict(name, X[train], y[train], X[test], times)
            yield {
                "data set": f"{data_set} ({len(y)} x {inputs.shape[1]})",
                "model": name,
                "concordance": concordance(y[test], risk),
                "brier": integrated_brier_score(y[test], curves, times, y_train=y[train]),
            }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--models", nargs="+", default=[*METHODS, *PEERS], choices=[*METHODS, *PEERS]
    )
    parser.add_argument("--sets", nargs="+", default=list(DATA_SETS), choices=list(DATA_SETS))
    parser.add_argument("--repeats", type=int, default=2, help="of five-fold cross-validation")
    options = parser.parse_args()
    warnings.simplefilter("ignore", DataWarning)
    with threadpool_limits(1):
        runs = (cross_validate(name, options.models, options.repeats) for name in options.sets)
        results = pd.DataFrame([fold for run in runs for fold in run])
    for score in ("concordance", "brier"):
        table = results.pivot_table(score, "data set", "model", sort=False)
        print(f"\n{score}\n{pd.concat([table, table.mean().to_frame('mean').T]).round(4)}")
        for ours in table.columns.intersection(list(METHODS)):
            for peer in table.columns.intersection(PEERS):
                gap = table[ours] - table[peer]
                print(f"{ours} - {peer}: {gap.mean():+.4f} (se over data sets {gap.sem():.4f})")


if __name__ == "__main__":
    main()
