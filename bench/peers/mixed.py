"""A binary or Poisson mixed model as a careful user would write it for a general sampler.

Only the standardised columns and the intercept's prior mean come from leapnet, and the fit that
starts and scales the chains. None of its densities or gradients is used.
"""

import numpy as np
from scipy.linalg import block_diag

from bench.workloads import N_CHAINS, fit

_PRIOR_SCALE, _PRIOR_DF = 2.5, 3


class Mixed:
    """x = (whitened coefficients, group effects, log sds, and the atanh of any correlation).

    There may be one correlation, between the first two group terms.
    """

    stan_program = "mixed.stan"
    forms = ("partial", "centred", "non-centred")
    metrics = ("diagonal",)

    def __init__(self, workload):
        self.workload, fitted = workload, fit(workload)
        problem = fitted._fit.problem
        model, self.sets = problem.model, problem.design.group_sets
        self.is_binary, self.y = model.family == "binomial", model.targets
        self.level, linear = float(model.baseline.mean[0]), problem.design.linear
        # From the weights of standard normal prior to the intercept and the coefficients.
        prior = block_diag(_PRIOR_SCALE, model.terms.basis)
        columns = np.column_stack([np.ones(len(self.y)), model.inputs]) @ prior
        self.whitening = np.linalg.inv(np.linalg.qr(columns / len(self.y) ** 0.5, mode="r"))
        self.columns, self.p = (columns @ self.whitening).T.copy(), len(prior)
        self.to_units = block_diag(1.0, np.diag(1 / linear.scale)) @ prior @ self.whitening
        self.to_units[0] -= linear.center @ self.to_units[1:]
        self.sizes = [block.size for block in model.terms.of_kind("groups")]
        self.term = np.repeat(np.arange(len(self.sizes)), self.sizes)
        self.places, self.slopes = (
            (model.rows.groups + model.first_effects()).T,
            model.rows.slopes.T,
        )
        self.is_tied = len(self.sets) < len(self.sizes)
        self.size = self.p + len(self.term) + len(self.sizes) + self.is_tied
        effects = np.concatenate(fitted._fit.draws().weights)[:, model.layout.groups]
        coef = np.concatenate(workload.quantities(fitted))[:, : self.p]
        coef[:, 0] -= self.level
        self._draws = np.linalg.solve(self.to_units, coef.T).T, effects
        variances = np.bincount(self.term, np.mean(effects**2, axis=0)) / self.sizes
        self.informed = np.clip(1 - effects.var(axis=0) / variances[self.term], 0, 1)

    def variants(self):
        return [{}]

    def form(self, settings):
        """Return how far each effect is centred, and the coefficients that it then absorbs.

        The coarsest grouping takes the intercept and its own inputs, as in hierarchical centring.
        leapnet's draws scale x to sds near one, which suits a sampler's first metric.
        """
        share = {"centred": 1.0, "non-centred": 0.0, "partial": self.informed}[settings.form]
        share, rest = np.broadcast_to(share, self.term.shape), self.columns.copy()
        absorbed = np.zeros((len(share), self.p))
        for k in np.argsort(self.sizes, kind="stable"):
            places, slopes = self.places[k], self.slopes[k]
            sums = [np.bincount(places, slopes * column, len(share)) for column in rest]
            means = share * np.array(sums) / (np.bincount(places, slopes**2, len(share)) + 1e-9)
            absorbed += means.T
            rest -= means[:, places] * slopes
        form = {"share": np.array(share), "absorbed": absorbed}
        points = self._points(form)
        return form | {"centre": points.mean(axis=0), "scale": points.std(axis=0)}

    def _points(self, form):
        """Return leapnet's draws in this form, with sds and correlation drawn near the effects'."""
        coef, effects = self._draws
        terms, rng = np.split(effects, np.cumsum(self.sizes)[:-1], 1), np.random.default_rng(0)
        sds = np.transpose([np.sqrt(np.mean(term**2, axis=1)) for term in terms])
        logs = rng.normal(np.log(sds), (2 * np.array(self.sizes)) ** -0.5)
        raw = effects * np.exp((form["share"] - 1) * logs[:, self.term]) + coef @ form["absorbed"].T
        if not self.is_tied:
            return np.column_stack([coef, raw, logs])
        correlation = np.mean(terms[0] * terms[1], axis=1) / sds[:, :2].prod(axis=1)
        tie = rng.normal(np.arctanh(correlation), self.sizes[0] ** -0.5)
        return np.column_stack([coef, raw, logs, tie])

    def starts(self, seed, form):
        points = np.random.default_rng(seed).choice(self._points(form), N_CHAINS, replace=False)
        return (points - form["centre"]) / form["scale"]

    def log_density(self, xp, x, form):
        x = form["centre"] + form["scale"] * x
        n, n_effects = self.sizes[0], len(self.term)
        coef, raw, rest = x[: self.p], x[self.p :][:n_effects], x[self.p + n_effects :]
        log_sds = rest[: len(self.sizes)]
        each = xp.concatenate([xp.full(size, log_sds[k]) for k, size in enumerate(self.sizes)])
        scores = (raw - form["absorbed"] @ coef) * xp.exp(-form["share"] * each)
        value = -xp.sum((self.whitening @ coef) ** 2) / 2 - xp.sum(form["share"] * each)
        tails = xp.log1p(xp.exp(2 * log_sds) / (_PRIOR_DF * _PRIOR_SCALE**2))
        value += xp.sum(log_sds - (_PRIOR_DF + 1) / 2 * tails) - scores @ scores / 2
        if self.is_tied:  # The correlation is uniform.
            r, a, b = xp.tanh(rest[-1]), scores[:n], scores[n : 2 * n]
            value += (b @ b - (b - r * a) @ (b - r * a) / (1 - r**2)) / 2
            value += (1 - n / 2) * xp.log1p(-(r**2))
        effects, eta = scores * xp.exp(each), self.level + xp.dot(coef, self.columns)
        for places, slopes in zip(self.places, self.slopes, strict=True):
            eta += effects[places] if (slopes == 1).all() else effects[places] * slopes
        return (
            value + self.y @ eta - xp.sum(xp.logaddexp(0, eta) if self.is_binary else xp.exp(eta))
        )

    def quantities(self, x, form):
        """Return the rows of leapnet's summary, in its order."""
        x = form["centre"] + form["scale"] * x
        coef = x[..., : self.p] @ self.to_units.T
        coef[..., 0] += self.level
        sds = np.exp(x[..., self.p + len(self.term) :][..., : len(self.sizes)])
        if not self.is_tied:
            return np.concatenate([coef, sds], axis=-1)
        correlation = np.where(np.eye(2), 1, np.tanh(x[..., -1, None, None]))
        matrix = self.sets[0].matrix
        covariance = matrix @ (sds[..., None] * correlation * sds[..., None, :]) @ matrix.T
        sds = np.sqrt(covariance.diagonal(axis1=-2, axis2=-1))
        return np.concatenate([coef, sds, covariance[..., 0, 1:] / sds.prod(-1)[..., None]], -1)

    def stan_variants(self, form):
        data = {name: getattr(self, name) for name in ("p", "whitening", "level", "slopes")}
        data |= {"N": len(self.y), "G": len(self.term), "K": len(self.sizes), "n": self.sizes[0]}
        data |= {"is_binary": int(self.is_binary), "is_tied": int(self.is_tied)}
        data |= {"y": self.y.astype(int), "inputs": self.columns.T, "term": self.term + 1}
        data |= {"places": self.places + 1, "has_slopes": 1 * (self.slopes != 1).any(axis=1)}
        return [data | form]

    def to_stan(self, x):
        return {"x": x}
