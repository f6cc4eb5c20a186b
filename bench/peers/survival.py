"""A survival posterior as a careful user would write it for a general sampler.

Only the columns, the edges and the prior's constants come from leapnet, and the Laplace fit that
places and shapes the chains' start. None of its densities or gradients is used.
"""

import numpy as np
from scipy.linalg import block_diag

from bench.workloads import N_CHAINS, N_JUDGED_ROWS, Workload, fit

_LAPLACE_DRAWS = 5000


class Survival:
    """x = (each unit's coefficients, smooths, log hazards and groups, then the log precisions).

    The log hazards are in the eigenvectors of their ties. Sufficient statistics and cumulative
    hazards make a gradient O(rows x inputs).
    """

    stan_program = "survival.stan"
    forms = ("partial", "centred", "non-centred")
    metrics = ("whitened", "diagonal", "dense")

    def __init__(self, workload):
        self.workload = workload
        laplace = fit(workload, method="laplace", n_draws=_LAPLACE_DRAWS)
        model = laplace._fit.problem.model
        draws = np.concatenate(Workload.quantities(workload, laplace))
        self._read_prior(model)
        self._rotate_smooths(model, draws)
        self._read_data(model)
        weights = (draws[:, : len(self.mean)] - self.mean) @ np.linalg.pinv(self.to_model).T
        self._laplace = weights, draws[:, len(self.mean) :]

    def _read_prior(self, model):
        """Give weight j the precision ``penalty[j] * precisions[owner[j]] + fixed[j]``."""
        prior, n, linear = model.prior, model.n_cells, model.coef_basis
        roughness, self.shapes = np.linalg.eigh(model.roughness())
        roughness[0] = 0.0  # The first eigenvector is constant.
        hyperprior = model.parameters.hyperprior
        self.rate = hyperprior.shape / hyperprior.mean
        owners = {"inputs": [], "groups": [], "linear": [], "ard": []}
        for k, effect in enumerate(model.terms.blocks):
            owners[effect.kind] += [k] * effect.size
        inputs = [*np.broadcast_to(linear.precision, linear.vectors.shape[1]), *owners["inputs"]]
        owner = np.array([*inputs, *[len(self.rate) - 1] * n, *owners["groups"]])
        self.p, self.n, self.n_units = len(inputs), n, model.n_hidden
        self.hazard = slice(self.p, self.p + n)
        self.level = float(model.parameters["log_hazard"].mean)
        penalty, fixed = np.ones(len(owner)), np.zeros(len(owner))
        penalty[self.hazard], fixed[self.p] = roughness, 1 / (n * prior.level_sd**2)
        mean = np.repeat([0, self.level, 0], [model.n_inputs, n, len(owners["groups"])])
        self.owner, self.penalty, self.fixed, self.mean = (
            np.tile(each, self.n_units) for each in (owner, penalty, fixed, mean)
        )
        self.shape = hyperprior.shape + np.bincount(self.owner, self.penalty > 0) / 2
        self.n_weights, self.size = len(self.owner), len(self.owner) + len(self.rate)
        columns, groups = (np.eye(len(owners[kind])) for kind in ("inputs", "groups"))
        self.to_model = block_diag(*[linear.vectors, columns, self.shapes, groups] * self.n_units)

    def _rotate_smooths(self, model, draws):
        """Turn each smooth to its posterior's axes, which leaves its prior as it is."""
        for k, effect in enumerate(model.terms.blocks):
            if effect.kind == "inputs":
                own, theirs = np.flatnonzero(self.owner == k), model.parameters[effect.name].index
                self.to_model[np.ix_(theirs, own)] = np.linalg.eigh(np.cov(draws[:, theirs].T))[1]

    def _read_data(self, model):
        outcome, self.edges = model.outcome, model.edges
        self.n_bracketed = np.count_nonzero(outcome.bracketed)
        # With one unit, the events enter only through the sufficient statistic.
        self.n_summed = 0 if self.n_units == 1 else np.count_nonzero(outcome.event)
        # The rows of either kind come first, so that they are a slice.
        order = np.lexsort([outcome.exit, ~(outcome.event if self.n_summed else outcome.bracketed)])
        self.lower, event = outcome.exit[order], outcome.event[order].astype(float)
        self.upper = outcome.upper[order][: self.n_bracketed] if self.n_bracketed else np.zeros(0)
        inputs = model.inputs @ self.to_model[: model.n_inputs, : self.p]
        self.columns, self.judged = inputs[order].T.copy(), inputs[:N_JUDGED_ROWS]
        self.group = model.rows.groups[order, 0] if model.terms.of_kind("groups") else None
        counts = np.bincount(self._interval(self.lower), event, self.n)
        in_groups = [] if self.group is None else np.bincount(self.group, event)
        statistic = np.concatenate([self.columns @ event, counts @ self.shapes, in_groups])
        self.statistic = np.zeros(self.n_weights) if self.n_summed else statistic

    def form(self, settings):
        """Return the arrays that turn x into weights.

        The Laplace draws scale x to sds near one, which suits a sampler's first metric and its
        regularisation, and say how much of each weight's precision is the prior's.
        """
        weights, logs = self._laplace
        is_whitened = settings.metric == "whitened"
        root = np.linalg.cholesky(np.cov(weights.T)).T.copy() if is_whitened else weights.std(0)
        form = {"centre": weights.mean(axis=0), "root": root}
        if settings.form == "centred":
            return form
        prior = self._precisions(np, np.median(logs, axis=0))
        partial = np.minimum(prior * weights.var(axis=0), 1.0)
        # The part of each weight's precision that follows its prior's.
        share = {"centred": 0 * prior, "non-centred": 1 + 0 * prior, "partial": partial}
        return form | {
            "steady": 1 - share[settings.form],
            "following": share[settings.form] / prior,
            "is_partial": np.array(float(settings.form == "partial")),
        }

    def _precisions(self, xp, logs):
        return self.penalty * xp.exp(logs)[..., self.owner] + self.fixed

    def _interval(self, times):
        return np.searchsorted(self.edges[1:-1], times)

    def _exposure(self, times):
        """Return the (intervals, rows) time at risk up to ``times``."""
        ends = np.append(self.edges[1:-1], np.inf)
        return np.maximum(np.minimum(times, ends[:, None]) - self.edges[:-1, None], 0)

    def _cumulative(self, xp, hazard, by_matrix, stop, start=None):
        if by_matrix:
            earlier = 0 if start is None else self._exposure(start)
            return xp.dot(hazard, self._exposure(stop) - earlier)
        k, before = self._interval(stop), xp.dot(hazard, self._exposure(self.edges[:-1]))
        total = before[k] + hazard[k] * (stop - self.edges[k])
        return total if start is None else total - self._cumulative(xp, hazard, False, start)

    def _placement(self, xp, precision, form):
        """Return the weights' centre, and the factor by which their precisions scale them."""
        if "following" not in form:
            return form["centre"], np.ones(1)
        scale = 1 / xp.sqrt(form["steady"] + form["following"] * precision)
        # Given the precisions, a Gaussian's mean shrinks as its variance does.
        return form["centre"] * (1 + form["is_partial"] * (scale - 1)), scale

    def _weights(self, xp, x, precision, form):
        standard, root = x[..., : self.n_weights], form["root"]
        centre, scale = self._placement(xp, precision, form)
        spread = xp.dot(standard, root) if root.ndim == 2 else standard * root
        return (centre + spread) * scale, scale

    def _units(self, xp, weights):
        """Yield each unit's coefficients, hazards and frailties."""
        width = self.n_weights // self.n_units
        for first in range(0, self.n_weights, width):
            unit = weights if self.n_units == 1 else weights[..., first : first + width]
            hazard = xp.exp(self.level + xp.dot(unit[..., self.hazard], self.shapes.T.copy()))
            yield unit[..., : self.p], hazard, unit[..., self.hazard.stop :]

    def variants(self):
        """Return the options of `log_density` that change only its speed, likeliest first."""
        return [{"by_matrix": choice == bool(self.n_bracketed)} for choice in (True, False)]

    def log_density(self, xp, x, form, by_matrix=False):
        logs = x[self.n_weights :]
        precision = self._precisions(xp, logs)
        weights, scale = self._weights(xp, x, precision, form)
        total = (self.shape * logs - self.rate * xp.exp(logs)).sum() + xp.log(scale).sum()
        total += (weights * (self.statistic - precision * weights / 2)).sum()
        at_events = 0
        for coef, hazard, frailty in self._units(xp, weights):
            log_risk = xp.dot(coef, self.columns)
            risk = xp.exp(log_risk if self.group is None else log_risk + frailty[self.group])
            total -= (risk * self._cumulative(xp, hazard, by_matrix, self.lower)).sum()
            if n := self.n_bracketed:
                between = self._cumulative(xp, hazard, by_matrix, self.upper, self.lower[:n])
                total += xp.log(-xp.expm1(-risk[:n] * between)).sum()
            if n := self.n_summed:
                at_events += risk[:n] * hazard[self._interval(self.lower[:n])]
        return total + xp.log(at_events).sum() if self.n_summed else total

    def parameters(self, x, form):
        """Return leapnet's own weights and log precisions."""
        logs = x[..., self.n_weights :]
        weights, _ = self._weights(np, x, self._precisions(np, logs), form)
        return np.concatenate([self.mean + weights @ self.to_model.T, logs], axis=-1)

    def quantities(self, x, form):
        if self.n_units == 1:
            return self.parameters(x, form)
        weights, _ = self._weights(np, x, self._precisions(np, x[..., self.n_weights :]), form)
        exposure = self._exposure(self.workload.judged_times())
        cumulative = sum(
            np.exp(coef @ self.judged.T)[..., None] * (hazard @ exposure)[..., None, :]
            for coef, hazard, _ in self._units(np, weights)
        )
        return np.exp(-cumulative).reshape(*x.shape[:-1], -1)

    def starts(self, seed, form):
        """Return draws from the Laplace approximation, where leapnet's chains start too."""
        picks = np.random.default_rng(seed).choice(len(self._laplace[0]), N_CHAINS, replace=False)
        weights, logs = (each[picks] for each in self._laplace)
        centre, scale = self._placement(np, self._precisions(np, logs), form)
        root = form["root"] if form["root"].ndim == 2 else np.diag(form["root"])
        return np.hstack([np.linalg.solve(root.T, (weights / scale - centre).T).T, logs])

    def stan_variants(self, form):
        """Return the Stan program's data, once for each way in which it can be written."""
        lower, upper = self._interval(self.lower), self._interval(self.upper)
        root, nothing = form["root"], np.zeros(0)
        names = "p n level shapes shape rate penalty fixed statistic"
        data = {name: getattr(self, name) for name in names.split()} | {
            "N": len(lower),
            "B": self.n_bracketed,
            "E": self.n_summed,
            "G": self.n_weights // self.n_units - self.hazard.stop,
            "H": self.n_units,
            "K": len(self.rate),
            "is_scaled": int(np.any(form.get("following", 0))),
            "is_partial": int(form.get("is_partial", 0)),
            "is_whitened": int(root.ndim == 2),
            "inputs": self.columns.T,
            "group": nothing if self.group is None else self.group + 1,
            "interval": lower + 1,
            "past": self.lower - self.edges[lower],
            "upper_interval": upper + 1,
            "upper_past": self.upper - self.edges[upper],
            "widths": np.diff(self.edges),
            "owner": self.owner + 1,
            "centre": form["centre"],
            "steady": form.get("steady", 0 * self.fixed),
            "following": form.get("following", 0 * self.fixed),
            "sds": nothing if root.ndim == 2 else root,
            "root": root.T if root.ndim == 2 else nothing,
        }
        exposure = self._exposure(self.lower).T
        bracket = self._exposure(self.upper).T - exposure[: self.n_bracketed]
        return [
            data | {"by_matrix": 0, "exposure": nothing, "bracket_exposure": nothing},
            data | {"by_matrix": 1, "exposure": exposure, "bracket_exposure": bracket},
        ]

    def to_stan(self, x):
        return {"standard": x[: self.n_weights], "logs": x[self.n_weights :]}
