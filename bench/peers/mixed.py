"""A binary or Poisson mixed model as a careful user would write it for a general sampler.

Only the standardised columns and the intercept's prior mean come from leapnet, and the fit that
places the chains' start. None of its densities or gradients is used.
"""

import numpy as np
from scipy.linalg import block_diag

from bench.workloads import N_CHAINS

_PRIOR_SCALE, _PRIOR_DF = 2.5, 3


class Mixed:
    """x = (whitened coefficients, group effects, log sds, and the atanh of any correlation).

    There may be one correlation, between the first two group terms.
    """

    def __init__(self, fitted):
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
        self.sds = np.sqrt(np.bincount(self.term, np.mean(effects**2, axis=0)) / self.sizes)
        self.informed = np.clip(1 - effects.var(axis=0) / self.sds[self.term] ** 2, 0, 1)

    def variants(self):
        return [{}]

    def form(self, settings, general=False):
        """Return how far each effect is centred, and the coefficients that it then absorbs.

        The coarsest grouping takes the intercept and its own inputs, as in hierarchical centring.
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
        return {"share": np.array(share), "absorbed": absorbed}

    def starts(self, seed, form):
        x = 0.1 * np.random.default_rng(seed).standard_normal((N_CHAINS, self.size))
        x[:, self.p + len(self.term) :][:, : len(self.sizes)] += np.log(self.sds)
        return x

    def log_density(self, xp, x, form):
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
        effects, eta = scores * xp.exp(each), self.level + coef @ self.columns
        for places, slopes in zip(self.places, self.slopes, strict=True):
            eta += effects[places] if (slopes == 1).all() else effects[places] * slopes
        return (
            value + self.y @ eta - xp.sum(xp.logaddexp(0, eta) if self.is_binary else xp.exp(eta))
        )

    def quantities(self, x, form):
        """Return the rows of leapnet's summary, in its order."""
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
