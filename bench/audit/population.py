"""Subjects, their inputs and their true linear predictors. No prior of the product makes them."""

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr

SIZES = {"small": 100, "medium": 400, "large": 1000}
ARM, DOSE, LEVELS = 0.6, 0.15, {"a": 0.0, "b": -0.4, "c": 0.5}
GROUP_SD, SECOND_SD, CORRELATION = 0.7, 0.5, 0.4
_GROUP_SIZES = {"many": 12, "pairs": 2, "slopes": 16, "nested": 24, "crossed": 12}
_CLUSTER_SIZES = {"small": 4, "medium": 8, "large": 20}
_NULLS = {"dot": 8, "wide": 36}
_TERMS = {
    "interaction": "arm * z + f",
    "smooth": "arm + s(z) + f",
    "by": "s(z, by=arm) + f",
    "offset": "arm + z + f + offset(log(exposure))",
    "tv": "tv(arm) + z + f",
    "changing": "arm + z + f + dose",
    "dot": ".",
    "wide": ".",
}
_GROUP_TERMS = {
    "none": "",
    "slopes": " + (1 + z | g)",
    "nested": " + (1 | g/h)",
    "crossed": " + (1 | g) + (1 | h)",
}
# What multiplies the shared effects, in each cause or transition.
_MULTIPLES = (1.0, -0.5, 0.6, 0.4)
# So many labels of groups follow those of the study, for groups that a fit has not seen.
N_UNSEEN = 8


class Population:
    """The truth behind one study: its groups' effects are drawn, and the rest is fixed."""

    def __init__(self, design, rng, n_predictors=1):
        self.design, self.rng = design, rng
        # Sampling keeps about half of the subjects.
        self.size = SIZES[design.size] * (1 + (design.weights == "sampling"))
        is_skewed = design.input == "skewed"
        self.slope, self.slope_sd = (0.3, 0.15) if is_skewed else (0.5, 0.3)
        self.n_groups = self.size // _GROUP_SIZES.get(design.groups, self.size // 6)
        if design.outcome == "recurrent" and design.groups == "pairs":
            self.n_groups = self.size  # A subject's own events make its group.
        self.n_second = 4 if design.groups == "nested" else 8
        first, other = rng.normal(size=(2, n_predictors, self.n_groups + N_UNSEEN))
        self.intercepts = GROUP_SD * first
        self.slopes = self.slope_sd * (CORRELATION * first + np.sqrt(1 - CORRELATION**2) * other)
        self.seconds = SECOND_SD * rng.normal(size=(*first.shape, self.n_second + N_UNSEEN))
        self.pair_levels = rng.normal(size=self.size // 2)

    @property
    def formula(self):
        design = self.design
        text = _TERMS.get(design.term, "arm + z + f") + _GROUP_TERMS.get(
            design.groups, " + (1 | g)"
        )
        return text + " + strata(site)" * (design.strata != "none")

    def number(self, scores):
        """Return the values of z at some normal scores."""
        return np.expm1(scores) if self.design.input == "skewed" else np.asarray(scores, float)

    def subjects(self, n=None):
        """Return the inputs of the study's subjects, or of so many others."""
        design, rng, n = self.design, self.rng, n or self.size
        place, table, tilt = np.arange(n), {}, np.zeros(n)
        scores = self.normals(n).clip(-3, 3)
        if design.strata == "pairs":
            table["site"] = place // 2
            tilt = 0.7 * self.pair_levels[place // 2]
        elif design.strata == "few":
            table["site"] = rng.permutation(np.searchsorted([0.6, 0.88], place / n))
        is_treated = ndtr(self.normals(n)) < expit(0.8 * scores + tilt)
        if design.groups != "none":
            shares = np.cumsum(np.linspace(1, 1 + 3 * (design.groups != "pairs"), self.n_groups))
            g = rng.permutation(np.searchsorted(shares / shares[-1], (place + 0.5) / n))
            table["g"] = g
            if design.groups in ("nested", "crossed"):
                table["h"] = rng.integers(self.n_second, size=n)
            if design.groups in ("many", "nested"):  # Whole groups are treated.
                is_treated = g % 2 == 1
        ends = [0.6, 0.96] if design.levels == "rare" else [0.4, 0.7]
        table["arm"] = np.where(is_treated, "treated", "control")
        table["z"] = self.number(scores)
        table["f"] = np.array([*LEVELS])[rng.permutation(np.searchsorted(ends, (place + 0.5) / n))]
        if design.term == "offset":
            table["exposure"] = np.exp(0.3 * scores + rng.normal(0, 0.5, n))
        if design.term == "changing":
            table["dose"] = rng.uniform(0.5, 1.5, n)
        table |= {f"n{k}": rng.normal(size=n) for k in range(_NULLS.get(design.term, 0))}
        return pd.DataFrame(table)

    def clusters(self, n):
        return np.arange(n) // _CLUSTER_SIZES[self.design.size]

    def normals(self, n):
        """Return standard normals that go together in clusters, if there are any."""
        own = self.rng.normal(size=n)
        if self.design.weights != "clusters":
            return own
        # The members of a matched pair stay independent, or their ratio would be another.
        shared = 2 * self.clusters(n) + np.arange(n) % 2 * (self.design.strata == "pairs")
        return np.sqrt(0.5) * (own + self.rng.normal(size=shared.max() + 1)[shared])

    def curve(self, z, treated):
        """Return all that z adds to the first predictor."""
        scores = np.log1p(z) if self.design.input == "skewed" else z
        if self.design.term in ("smooth", "by"):
            bend = treated * (np.cos(1.2 * scores) - 1) * (self.design.term == "by")
            return 0.7 * np.sin(1.5 * scores) + 0.8 * bend
        return self.slope * z * (1 - 0.8 * treated * (self.design.term == "interaction"))

    def predictor(self, rows, k=0, *, grouped=True):
        """Return the rows' predictors, without what changes with time."""
        design, z, treated = self.design, rows["z"].to_numpy(), rows["arm"].to_numpy() == "treated"
        total = self.curve(z, treated) + np.array([LEVELS[level] for level in rows["f"]])
        total = _MULTIPLES[k] * (total + ARM * treated * (design.term != "tv"))
        if design.term == "offset":
            total += np.log(rows["exposure"].to_numpy())
        if design.strata == "pairs":
            total += self.pair_levels[rows["site"]]
        if design.groups != "none" and grouped:
            g = rows["g"].to_numpy()
            total += self.intercepts[k, g] + self.slopes[k, g] * z * (design.groups == "slopes")
            if "h" in rows:
                total += self.seconds[k, g * (design.groups == "nested"), rows["h"]]
        return total

    def multiple(self, k):
        return _MULTIPLES[k]

    def coefficients(self, k=0):
        """Return the true coefficients, by their labels in a summary."""
        term, found = self.design.term, {"f=b": LEVELS["b"], "f=c": LEVELS["c"]}
        found |= {"arm=treated": ARM} if term not in ("tv", "by") else {}
        found |= {"z": self.slope} if term not in ("smooth", "by") else {}
        found |= {"arm=treated:z": -0.8 * self.slope} if term == "interaction" else {}
        found |= {"dose": DOSE} if term == "changing" else {}
        found |= {"n0": 0.0} if term in _NULLS else {}
        return {label: _MULTIPLES[k] * value for label, value in found.items()}

    def sds(self):
        """Return the groups' true sds and correlations, likewise."""
        further = {
            "slopes": {"sd(z | g)": self.slope_sd, "cor(1, z | g)": CORRELATION},
            "nested": {"sd(g:h)": SECOND_SD},
            "crossed": {"sd(h)": SECOND_SD},
        }
        groups = self.design.groups
        return {} if groups == "none" else {"sd(g)": GROUP_SD} | further.get(groups, {})

    def group_spread(self, z):
        """Return the sd of what a new group adds to a row."""
        slope = self.slope_sd * z * (self.design.groups == "slopes")
        variance = GROUP_SD**2 + 2 * CORRELATION * GROUP_SD * slope + slope**2
        return np.sqrt(variance + SECOND_SD**2 * (self.design.groups in ("nested", "crossed")))

    def observed(self, subjects, is_worse):
        """Return the subjects as a study records them, with a weight of 0 for those it left out.

        Who is sampled and what is missing both depend on the outcome and on the treatment.
        """
        design, n, table = self.design, len(subjects), subjects.copy()
        treated = subjects["arm"].to_numpy() == "treated"
        if design.gaps != "none":
            column = "z" if design.gaps == "number" else "f"
            is_gap = self.rng.random(n) < 0.15 + 0.25 * is_worse + 0.1 * treated
            table[column] = table[column].mask(is_gap)
        if design.weights == "clusters":
            table["family"] = self.clusters(n)
        if design.weights == "groups":  # The clusters are the groups over again.
            table["family"] = table["g"]
        if design.weights == "sampling":
            first = np.arange(n) // 2 * 2 if design.strata == "pairs" else np.arange(n)
            chance = (0.22 + 0.25 * is_worse + 0.45 * is_worse * treated)[first]
            table["w"] = (self.rng.random(n)[first] < chance) / chance
        return table

    def probes(self, table):
        """Return the rows to predict for: a usual one, and one of the rarest level and stratum."""
        rows = self.subjects(2).assign(arm=["treated", "control"], f=["b", "c"])
        rows["z"] = self.number([0.5, -0.7])
        rows[[name for name in rows if name.startswith("n")]] *= 0.5
        for name in {"g", "h"}.intersection(rows):
            rows[name] = table[name].to_numpy()[[0, -1]]
        if self.design.strata != "none":
            rows["site"] = [0, 2] if self.design.strata == "few" else table["site"].iloc[0]
        return rows

    def unseen(self, row):
        """Return copies of a row, each in a group of its own that the study lacks."""
        rows = row.iloc[[0] * N_UNSEEN].assign(g=self.n_groups + np.arange(N_UNSEEN))
        return rows.assign(h=self.n_second + np.arange(N_UNSEEN)) if "h" in rows else rows

    def with_gap(self, rows):
        column = "z" if self.design.gaps == "number" else "f"
        return rows.assign(**{column: rows[column].mask(np.ones(len(rows), bool))})
