"""The networks' defaults against three untuned peers, on real tables of 100 to 20,000 rows.

    python -m bench.tables --cache FOLDER [--sets NAME ...] [--split K] [--most-rows N]

The tables come from R's MASS, nlme, lme4, boot and survival (so Rscript is needed), and from
statsmodels. None of those in REPORTED was used to choose the defaults. A quarter of each table's
rows is held out. The split's number seeds that and the network. FOLDER keeps the tables and
the peers' scores.
"""

import argparse
import json
import subprocess
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy import stats
from sklearn import ensemble, gaussian_process, linear_model
from sklearn.gaussian_process import kernels
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.preprocessing import StandardScaler

from leapnet import NetworkClassifier, NetworkRegressor

# Each table's target and inputs, where "." is all the others. A class target ends in "?".
CHOSEN_ON = {
    "MASS::cpus": "perf syct mmin mmax cach chmin chmax",
    "MASS::Pima.te": "type? .",
    "MASS::mcycle": "accel .",
    "nlme::Wheat2": "yield .",
    "survival::solder": "skips .",
    "nlme::Milk": "protein .",
    "MASS::nlschools": "lang .",
    "survival::gbsg": "pgr age meno size grade nodes er hormon",
    "survival::nwtco": "rel? instit histol stage study age seqno",
}
REPORTED = {
    "datasets::airquality": "Ozone .",
    "datasets::iris": "Species? .",
    "MASS::birthwt": "bwt age lwt race smoke ptl ht ui ftv",
    "nlme::Earthquake": "accel .",
    "MASS::fgl": "type? .",
    "MASS::crabs": "sex? sp FL RW CL CW BD",
    "lme4::cake": "angle replicate recipe temp",
    "MASS::GAGurine": "GAG .",
    "survival::pbc": "stage? age sex ascites hepato spiders edema bili chol albumin copper ast id",
    "nlme::RatPupWeight": "weight .",
    "MASS::gilgais": "e80 .",
    "nlme::Soybean": "weight .",
    "MASS::Boston": "medv .",
    "datasets::ChickWeight": "weight .",
    "MASS::biopsy": "class? V1 V2 V3 V4 V5 V6 V7 V8 V9",
    "statsmodels::anes96": "vote? popul TVnews selfLR ClinLR DoleLR age educ income",
    "datasets::quakes": "depth .",
    "survival::mgus2": "hgb id age sex dxyr creat mspike",
    "survival::pbcseq": "albumin age sex day ascites hepato spiders edema bili ast protime",
    "nlme::Remifentanil": "conc Time Rate Amt Age Sex Ht Wt",
    "survival::rotterdam": "chemo? year age meno size grade nodes pgr er pid",
    "statsmodels::fair": "rate_marriage? .",
    "nlme::MathAchieve": "MathAch .",
    "survival::flchain": "lambda age sex sample.yr kappa creatinine mgus",
    "survival::nafld1": "status? age male weight height bmi id",
    "statsmodels::randhie": "lpi .",
}
PEERS = ("boosting", "process", "linear")
MOST_PROCESS_ROWS = 1000


def table(cache, name, split=0):
    """Return (X, y, X_test, y_test) of the complete rows. Classes are text."""
    path, (package, _, short) = cache / f"{name}.csv", name.partition("::")
    if not path.exists() and package == "statsmodels":
        getattr(sm.datasets, short).load_pandas().data.to_csv(path, index=False)
    elif not path.exists():
        script = (
            f"d <- as.data.frame({name}); f <- sapply(d, is.factor);"
            "d[f] <- lapply(d[f], function(x) ifelse(is.na(x), NA, paste0('_', x)));"
            "write.csv(d, commandArgs(TRUE), row.names=FALSE)"
        )
        subprocess.run(["Rscript", "-e", script, path], check=True)
    target, *inputs = (CHOSEN_ON | REPORTED)[name].split()
    X = pd.read_csv(path)
    X = (X if inputs == ["."] else X[[target.rstrip("?"), *inputs]]).dropna()
    y = X.pop(target.rstrip("?"))
    y = "class " + y.astype(str) if target.endswith("?") else y.astype(float)
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
    is_test = np.random.default_rng(split).permutation(len(y)) < len(y) // 4
    return X[~is_test], y[~is_test], X[is_test], y[is_test]


def peer(name, X, y, X_test, y_test):
    """Return a peer's mean log score. Without its own, a regressor's sd is cross-validated."""
    whole = pd.concat([X, X_test], ignore_index=True)
    is_class = not pd.api.types.is_numeric_dtype(y)
    if name == "boosting":
        kinds = (ensemble.HistGradientBoostingRegressor, ensemble.HistGradientBoostingClassifier)
        model = kinds[is_class](random_state=0)
    else:
        whole = pd.get_dummies(whole, dtype=float)
        whole = pd.DataFrame(StandardScaler().fit(whole[: len(X)]).transform(whole))
        model = linear_model.RidgeCV(np.logspace(-3, 4, 15))
        if is_class:
            model = linear_model.LogisticRegressionCV(scoring="neg_log_loss", max_iter=1000)
    X, X_test = whole[: len(X)], whole[len(X) :]
    if name == "process":
        some = np.random.default_rng(0).permutation(len(X))[:MOST_PROCESS_ROWS]
        X, y = X.iloc[some], y.iloc[some]
        # A length for each input, while that is affordable.
        lengths = np.ones(X.shape[1] if X.shape[1] <= 15 and not is_class else 1)
        kernel = 1.0 * kernels.Matern(lengths * np.sqrt(X.shape[1]), (1e-2, 1e3), nu=2.5)
        model = gaussian_process.GaussianProcessClassifier(kernel)
        if not is_class:
            kernel += kernels.WhiteKernel(0.1)
            model = gaussian_process.GaussianProcessRegressor(kernel, normalize_y=True)
            return stats.norm.logpdf(y_test, *model.fit(X, y).predict(X_test, True)).mean()
    if is_class:
        return -log_loss(y_test, model.fit(X, y).predict_proba(X_test), labels=model.classes_)
    errors = y - cross_val_predict(model, X, y, cv=KFold(5, shuffle=True, random_state=0))
    return stats.norm.logpdf(y_test, model.fit(X, y).predict(X_test), errors.std()).mean()


def peers(path, data):
    if not path.exists():
        with warnings.catch_warnings(action="ignore"):
            path.write_text(json.dumps({each: peer(each, *data) for each in PEERS}))
    return json.loads(path.read_text())


def network(cache, seed, X, y, X_test, y_test):
    """Fit the defaults on one thread. Levels that only the test rows have are averaged over."""
    kind = NetworkRegressor if pd.api.types.is_numeric_dtype(y) else NetworkClassifier
    model = kind(n_threads=1, random_state=seed, unseen="average", progress=False)
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        started = time.process_time()
        model.fit(X, y)
        row = {"seconds": time.process_time() - started}
        row["warnings"] = " ".join(sorted({each.category.__name__ for each in heard}))
        for each in heard:
            print(f"    {each.message}")
        row["score"] = model.log_predictive(X_test, y_test).mean()
        if kind is NetworkRegressor:
            lower, upper = model.predict_interval(X_test[:500])
            row["covered"] = np.mean((lower <= y_test[:500]) & (y_test[:500] <= upper))
        started = time.process_time()
        for _ in range(20):
            model.predict(X_test[:1])
        row["row_ms"] = (time.process_time() - started) * 50
    model.save(cache / "model.leapnet")
    row["MB"] = (cache / "model.leapnet").stat().st_size / 1e6
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--sets", nargs="+", default=list(REPORTED))
    parser.add_argument("--split", type=int, default=0)
    parser.add_argument("--most-rows", type=int, default=20_000, help="of training rows")
    arguments = parser.parse_args()
    cache, split, rows = arguments.cache, arguments.split, {}
    cache.mkdir(parents=True, exist_ok=True)
    for name in arguments.sets:
        if len((data := table(cache, name, split))[0]) > arguments.most_rows:
            continue
        rows[name] = {"rows": len(data[0])} | peers(cache / f"{name}.{split}.json", data)
        rows[name] |= network(cache, split, *data)
        print(name, pd.Series(rows[name]).to_json(double_precision=3), flush=True)
    frame = pd.DataFrame.from_dict(rows, orient="index")
    print(frame.round(3).to_string())
    leads = frame[list(PEERS)].rsub(frame.score, axis=0)
    leads["all"] = leads.min(axis=1)
    print("Tables won:", (leads > 0).sum().to_dict(), "of", len(frame))
    print("Mean lead:", leads.mean().round(3).to_dict(), "Least:", leads["all"].min().round(3))
    print("Mean coverage of 90% intervals:", frame.get("covered", pd.Series()).mean())


if __name__ == "__main__":
    main()
