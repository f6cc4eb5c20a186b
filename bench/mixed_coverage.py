"""Bias and coverage of Regression's default 95% intervals, from 4 groups up.

The truths are fixed, and no prior generated them. `within` varies inside the groups and `between`
only across them. Under "slopes" each group also has its own effect of `within`.
To save time, the chains stop at an ESS of 400.
"""

import argparse
import itertools
import warnings

import numpy as np

from leapnet import Regression

TRUTH = {"within": 0.4, "between": 0.5}
FAMILIES = ("gaussian", "student", "binomial", "poisson", "negative_binomial", "ordinal")


def simulate(family: str, n_groups: int, sd: float, slopes: bool, seed: int) -> dict:
    """Return groups of 10 to 30 rows."""
    rng = np.random.default_rng([FAMILIES.index(family), n_groups, round(100 * sd), seed])
    g = np.repeat(np.arange(n_groups), rng.integers(10, 31, n_groups))
    within, between = rng.normal(size=len(g)), g % 2
    level, other = sd * rng.normal(size=(2, n_groups))
    slope = TRUTH["within"] + slopes * (0.3 * level + 0.4 * other)
    eta = level[g] + slope[g] * within + TRUTH["between"] * between
    y = {
        "gaussian": lambda: rng.normal(eta),
        "student": lambda: eta + rng.standard_t(4, len(g)),
        "binomial": lambda: 1 * (rng.logistic(eta) > 0.5),
        "poisson": lambda: rng.poisson(np.exp(eta)),
        "negative_binomial": lambda: rng.poisson(np.exp(eta) * rng.gamma(2, 0.5, len(g))),
        "ordinal": lambda: np.searchsorted([-1, 0.5, 2], rng.logistic(eta)),
    }[family]()
    return {"y": y, "within": within, "between": between, "g": g}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--families", nargs="+", default=FAMILIES, choices=FAMILIES)
    parser.add_argument("--groups", nargs="+", type=int, default=[4, 8, 30])
    parser.add_argument("--sds", nargs="+", type=float, default=[0.3, 1.0])
    parser.add_argument("--slopes", action="store_true")
    parser.add_argument("--method", default="mcmc")
    parser.add_argument("--replicates", type=int, default=200)
    options = parser.parse_args()
    formula = f"y ~ within + between + (1{' + within' * options.slopes} | g)"
    print("family, groups, sd: bias and coverage of within, between and sd(g); fits that warned")
    pooled = {n_groups: [] for n_groups in options.groups}
    for family, n_groups, sd in itertools.product(options.families, options.groups, options.sds):
        truth, errors, hits, n_warned = TRUTH | {"sd(g)": sd}, [], [], 0
        for seed in range(options.replicates):
            model = Regression(formula, family=family, method=options.method, target_ess=400)
            model.set_params(random_state=seed)
            with warnings.catch_warnings(record=True, action="always") as caught:
                table = model.fit(simulate(family, n_groups, sd, options.slopes, seed)).summary()
            n_warned += bool(caught)
            errors.append([table[row, "coef"] - value for row, value in truth.items()])
            hits.append([table[r, "lower"] <= v <= table[r, "upper"] for r, v in truth.items()])
        pairs = zip(np.mean(errors, axis=0), np.mean(hits, axis=0), strict=True)
        cells = "   ".join(f"{bias:+.2f} {share:4.0%}" for bias, share in pairs)
        print(f"{family:18} {n_groups:3} {sd:4}   {cells}   {n_warned}", flush=True)
        pooled[n_groups] += hits
    for n_groups, hits in pooled.items():
        shares = ", ".join(f"{share:.1%}" for share in np.mean(hits, axis=0))
        print(f"{n_groups} groups, {len(hits):,} fits: {shares}")


if __name__ == "__main__":
    main()
