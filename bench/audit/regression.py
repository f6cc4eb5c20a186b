"""Studies of one target a row: by formula, by a network, or by the multitask model."""

import numpy as np
from scipy import stats
from scipy.special import expit, ndtr

from bench.audit.study import PROB, Answer, Coding, Study, from_contrast, from_summary
from leapnet import MultitaskRegressor, NetworkClassifier, NetworkRegressor, Regression

_ARMS = "arm", "control", "treated"
_INTERCEPT, _DF, _DISPERSION, _THRESHOLDS = -0.5, 4, 2, np.array([-1, 0.5, 2])
_NODES, _SHARES = np.polynomial.hermite_e.hermegauss(21)
_OWN = {
    "gaussian": {"sigma": 1},
    "student": {"sigma": 1, "df": _DF},
    "negative_binomial": {"dispersion": _DISPERSION},
}


class RegressionStudy(Study):
    @property
    def family(self):
        return self.design.outcome

    @property
    def is_real(self):
        return self.family in ("gaussian", "student")

    def targets(self, predictor, chances):
        """Return the targets at some probabilities of their distributions."""
        level = predictor + _INTERCEPT
        return {
            "gaussian": lambda: stats.norm.ppf(chances, level),
            "student": lambda: stats.t.ppf(chances, _DF, level),
            "binomial": lambda: 1 * (chances > expit(-level)),
            "poisson": lambda: stats.poisson.ppf(chances, np.exp(level)),
            "negative_binomial": lambda: stats.nbinom.ppf(
                chances, _DISPERSION, expit(np.log(_DISPERSION) - level)
            ),
            "ordinal": lambda: np.searchsorted(_THRESHOLDS, stats.logistic.ppf(chances, level)),
        }[self.family]()

    def mean(self, predictor):
        level = predictor + _INTERCEPT
        if self.family == "ordinal":
            return expit(level[..., None] - _THRESHOLDS).sum(axis=-1)
        return (
            level if self.is_real else expit(level) if self.family == "binomial" else np.exp(level)
        )

    def simulate(self, everyone):
        chances = ndtr(self.population.normals(len(everyone)))
        y = self.targets(self.population.predictor(everyone), chances)
        return self.population.observed(everyone, y > 0).assign(y=y)

    def is_complete(self, table):
        return self.family != "ordinal" or table["y"].nunique() > len(_THRESHOLDS)

    def fit(self, table, seed, coding=Coding()):  # noqa: B008
        formula = f"y ~ {self.population.formula}"
        if self.is_real:
            table = table.assign(y=table["y"] * coding.unit)
        model = Regression(formula, family=self.family, **self.options(seed))
        return model.fit(table, **self.arguments(table))

    def answers(self, model):
        population, design, table = self.population, self.design, model.summary(PROB)
        truths = population.coefficients()
        if design.term not in ("smooth", "by"):
            cuts = {f"{k}|{k + 1}": cut - _INTERCEPT for k, cut in enumerate(_THRESHOLDS)}
            truths |= cuts if self.family == "ordinal" else {"(Intercept)": _INTERCEPT}
        yield from from_summary("coefficients", table, truths)
        yield from from_summary("sds", table, population.sds() | _OWN.get(self.family, {}))
        if design.term in ("interaction", "smooth", "by"):
            yield self.plotted_effect(model)
        yield self._means(model, "curves", "mean", self.probes)
        yield self._new_targets(model)
        rows = self.subjects[:20]
        means = [self.mean(population.predictor(rows.assign(arm=arm))).mean() for arm in _ARMS[1:]]
        yield from_contrast("difference", model.contrast(rows, *_ARMS), means[1] - means[0])
        if not self.is_real:
            found = model.contrast(rows, *_ARMS, what="ratio")
            yield from_contrast("ratio", found, np.log(means[1] / means[0]), np.log)
        if design.groups != "none":
            g = self.probes["g"][0]
            effects = model.group_effects("(1 | g)", PROB)
            (own,) = from_summary("curves", effects, {str(g): population.intercepts[0, g]})
            yield own._replace(label="a group's effect")
            yield self._means(model, "unseen", "a new group", population.unseen(self.probes)[:1])
            row = self.probes[:1].drop(columns=["g", "h"], errors="ignore")
            spread = population.group_spread(row["z"][0]) * _NODES
            truth = self.mean(population.predictor(row, grouped=False) + spread) @ _SHARES
            ends = model.predict_interval(row, PROB, noise=False)
            yield Answer("unseen", "all groups", truth / _SHARES.sum(), model.predict(row), ends)
        if design.gaps != "none":
            row = self._others(1)
            yield self._means(model, "unseen", "a row with a gap", row, population.with_gap(row))

    def fingerprint(self, model, coding):
        """Return answers that no coding of the study may change."""
        return [
            self.plotted_effect(model, coding),
            self._means(model, "curves", "mean", self.probes, coding=coding),
        ]

    def identities(self, model):
        """Yield the name of each identity, its two sides, and how far they may differ."""
        population, rows = self.population, self.probes
        for kind, some in {
            "none": rows,
            self.design.groups: population.unseen(rows)[:2],
            self.design.gaps: population.with_gap(rows),
        }.items():
            some = rows if kind == "none" else some
            means = model.predict(some)
            yield "a row alone", model.predict(some[1:]), means[1:], 1e-6
            lower, upper = model.predict_interval(some, PROB, noise=False)
            yield "a mean within its interval", means, means.clip(lower, upper), 0
            if hasattr(model, "predict_proba"):
                chances = model.predict_proba(some)
                yield "chances add up", chances.sum(axis=1), 1, 1e-9
                yield "the mean of the chances", chances @ model.classes_, means, 1e-6
                each = [np.exp(model.log_predictive(some.assign(y=y))) for y in model.classes_]
                yield "densities are the chances", np.transpose(each), chances, 0.01
        table = self.table
        own = table[table["arm"] == "treated"]
        sides = (model.predict_draws(own.assign(arm=arm)) for arm in _ARMS[1:])
        change = np.average(np.subtract(*sides), axis=-1, weights=own.get("w"))
        found = model.contrast(table, *_ARMS, by="arm")["estimate"][-1]
        if self.design.gaps == "none":  # A gap is drawn given the arm that the row really had.
            yield "a contrast counts subjects", found, -np.median(change), 1e-6

    def _others(self, n):
        """Return new subjects, in a group of the study."""
        rows = self.population.subjects(100).iloc[self.rng.choice(100, n, replace=False)]
        return rows.assign(**{g: self.probes[g][0] for g in ("g", "h") if g in rows})

    def _means(self, model, kind, label, rows, shown=None, coding=Coding()):  # noqa: B008
        shown, unit = coding(rows if shown is None else shown), coding.unit if self.is_real else 1
        ends = np.divide(model.predict_interval(shown, PROB, noise=False), unit)
        truth = self.mean(self.population.predictor(rows))
        return Answer(kind, label, truth, model.predict(shown) / unit, tuple(ends))

    def _new_targets(self, model):
        rows = self._others(4)
        y = self.targets(self.population.predictor(rows), self.rng.random(len(rows)))
        return Answer("targets", "new targets", y, y, model.predict_interval(rows, PROB))


class NetworkStudy(RegressionStudy):
    """A network finds the curves and interactions without a formula."""

    @property
    def family(self):
        return "binomial" if self.design.outcome == "classifier" else "gaussian"

    def fit(self, table, seed, coding=Coding()):  # noqa: B008
        kind = NetworkRegressor if self.is_real else NetworkClassifier
        model = kind(0 if self.design.outcome == "linear_network" else "auto", **self.options(seed))
        y = table["y"] * coding.unit if self.is_real else table["y"]
        return model.fit(table[[*self.probes]], y)

    def answers(self, model):
        yield from self.fingerprint(model, Coding())
        if self.is_real:
            yield self._new_targets(model)
        if self.design.outcome == "linear_network":
            found = dict(
                zip(model.input_names_, zip(model.coef_, model.coef_se_, strict=True), strict=True)
            )
            for label, truth in self.population.coefficients().items():
                coef, sd = found[label]
                yield Answer(
                    "coefficients", label, truth, coef, stats.norm.interval(PROB, coef, sd)
                )

    def fingerprint(self, model, coding):
        if self.is_real:
            return [self._means(model, "curves", "mean", self.probes, coding=coding)]
        rows, truth = coding(self.probes), self.mean(self.population.predictor(self.probes))
        ends = np.quantile(model.predict_draws(rows)[..., 1], [0.025, 0.975], axis=(0, 1))
        return [Answer("curves", "mean", truth, model.predict_proba(rows)[:, 1], tuple(ends))]

    def identities(self, model):
        predict = model.predict if self.is_real else model.predict_proba
        yield "a row alone", predict(self.probes[1:]), predict(self.probes)[1:], 1e-5


class MultitaskStudy(NetworkStudy):
    """The groups are its tasks."""

    def fit(self, table, seed, coding=Coding()):  # noqa: B008
        model = MultitaskRegressor(**self.options(seed) | {"method": "auto"})
        return model.fit(table[[*self.probes]], table["y"] * coding.unit, task="g")

    def answers(self, model):
        truths = self.population.coefficients() | {"(Intercept)": _INTERCEPT}
        yield from from_summary("coefficients", model.summary(PROB), truths, "mean")
        yield from super().answers(model)
        yield self._means(model, "unseen", "a new group", self.population.unseen(self.probes)[:1])
