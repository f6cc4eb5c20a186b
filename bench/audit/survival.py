"""A survival study: its table, its fit, the answers to judge and the identities that must hold."""

import numpy as np
import pandas as pd

from bench.audit.histories import END, GRAPHS, STATES, YEAR, Hazards, split
from bench.audit.population import ARM
from bench.audit.study import (
    PROB,
    Answer,
    Coding,
    Study,
    band_of,
    empty_axes,
    from_contrast,
    from_summary,
)
from leapnet import SurvivalNetwork, metrics, plots, survival_target

_ARMS = "arm", "control", "treated"
_HORIZON, _LANDMARK = 50, 20
_NODES, _SHARES = np.polynomial.hermite_e.hermegauss(15)
# A mean over new groups or gaps also weighs the posterior's draws, so it obeys identities loosely.
_EXACT, _CLOSE, _AVERAGED = 1e-5, 5e-3, 0.03


class SurvivalStudy(Study):
    def __init__(self, design, rng):
        graph = GRAPHS[design.outcome]
        self.n_predictors, self.has_states = len(graph), len(graph) > 2
        self.has_draws = design.method not in ("map", "ml")
        names = [f"{STATES[a]} -> " * self.has_states + STATES[b] for a, b, _ in graph]
        self.causes = names if len(graph) > 1 else [None]
        # Early risk sets are tiny after late entry, so users are told to give a later start.
        self.given = YEAR * (design.entry == "late")
        self.times = [
            t for t in (2, 10, 30, _HORIZON) if t > self.given + 2 * (design.ties == "heavy")
        ]
        self.times = self.times[design.outcome == "interval" and self.times[0] < YEAR :]
        super().__init__(design, rng)

    def simulate(self, everyone):
        design, self.hazards = self.design, Hazards(self.population)
        self.monthly = self.hazards.monthly(everyone, is_growing=True)
        self.unobserved = self.hazards.histories(self.monthly)
        spells = self.hazards.followed(self.unobserved, len(everyone))
        is_worse = np.bincount(spells["id"], spells["to"] > 0, len(everyone)) > 0
        table = spells.join(self.population.observed(everyone, is_worse), on="id")
        table["from"] = STATES[table["from"]]
        table["to"] = np.append(STATES, "censored")[table["to"]]
        if design.term == "changing":
            table = split(table.reset_index(drop=True), range(YEAR, END, YEAR))
            table["dose"] *= table["start"] // YEAR
        if self.n_predictors == 1:
            table = table.assign(event=table["to"] == "ill").drop(columns="to")
        unused = ["from"] * (not self.has_states) + ["event"] * (design.outcome == "interval")
        if not (self.has_states or design.outcome == "recurrent" or design.term == "changing"):
            unused += ["id"] + ["start"] * (design.entry == "zero")
        return table.set_index(table["id"].to_numpy()).drop(columns=unused)

    def is_complete(self, table):
        if not self.has_states:
            return True
        return set(self.causes) <= set(table["from"] + " -> " + table["to"])

    def arguments(self, table):
        roles = [("time", "stop"), ("entry", "start"), ("subject", "id"), ("state", "from")]
        roles += [("event", "event"), ("event", "to"), ("time_upper", "upper")]
        own = {role: name for role, name in roles if name in table}
        if "to" in table:
            own["causes"] = [*STATES[int(self.design.outcome != "recovery") :]]
        return own | super().arguments(table)

    def fit(self, table, seed, coding=None):
        model = SurvivalNetwork(formula=self.population.formula, **self.options(seed))
        return model.fit(table, **self.arguments(table))

    def split(self, table):
        """Return the table with the earlier, and the treated, subjects' spells cut into more."""
        table = table.assign(id=table.get("id", table.index), start=table.get("start", 0.0))
        for share in (0.7, 0.4):
            cut = table["start"] + share * (table["stop"] - table["start"])
            table = split(table, [cut.where(table["arm"] == "treated", 0)])
        return table

    def answers(self, model):
        table, population = model.summary(PROB), self.population
        for k, cause in enumerate(self.causes):
            lead = "" if cause is None else f"{cause}: "
            truths = {lead + label: x for label, x in population.coefficients(k).items()}
            yield from from_summary("coefficients", table, truths, link=np.log)
            truths = {
                lead + label: x for label, x in population.sds().items() if "cor" not in label
            }
            yield from from_summary("sds", table, truths, link=np.log)
        if self.has_draws and self.design.term in ("interaction", "smooth", "by"):
            yield self.plotted_effect(model, cause=self.causes[0])
        if self.design.strata != "pairs":  # One row decides a pair's baseline.
            yield from self._curves(model, "curves", self.probes, self.probes)
            yield from self._summaries(model)
            yield from self._uncertain_rows(model)
            yield from self._contrasts(model) if self.has_draws else ()
        yield from self._checks(model)

    def fingerprint(self, model, coding):
        """Return answers that no coding of the study may change."""
        found = [self.plotted_effect(model, coding, cause=self.causes[0])]
        if self.design.strata != "pairs":
            found += self._curves(model, "curves", self.probes, self.probes, coding)
        return found

    def _ask(self, model, name, *arguments, **options):
        """Return a prediction, and its interval if the method has one."""
        estimate = getattr(model, f"predict_{name}")(*arguments, **options)
        if not self.has_draws:
            return estimate, None
        return estimate, getattr(model, f"{name}_interval")(*arguments, prob=PROB, **options)

    def _chances(self, rows, given=None, start=0):
        given = self.given if given is None else given
        return self.hazards.chances(self.hazards.monthly(rows), given, start)

    def _curves(self, model, kind, rows, shown, coding=Coding(), label=""):  # noqa: B008
        truth = self._chances(rows)[:, self.times]
        asked = coding(shown), np.multiply(self.times, coding.unit)
        given = {"given": self.given * coding.unit}
        if self.has_states:
            order = [[*STATES].index(state) for state in model.states_]
            found = self._ask(model, "states", *asked, start="well", **given)
            yield Answer(kind, f"states{label}", truth[..., order], *found)
            return
        found = self._ask(model, "survival", *asked, **given)
        yield Answer(kind, f"survival{label}", truth[..., 0], *found)
        if self.n_predictors > 1:
            found = self._ask(model, "incidence", *asked, cause="ill", **given)
            yield Answer(kind, f"incidence{label}", truth[..., 1], *found)

    def _summaries(self, model):
        rows, given, truth = self.probes, {"given": self.given}, self._chances(self.probes)
        areas = np.trapezoid(truth[:, self.given : _HORIZON + 1], axis=1)
        k = np.searchsorted(model.edges_, _LANDMARK + 5)
        spent = np.append(0, self.hazards.monthly(rows)[0, 0].cumsum())
        window = model.edges_[k - 1 : k + 1]
        rate = np.diff(np.interp(window, np.arange(END + 1), spent)) / np.diff(window)
        if self.design.strata == "none":  # A stratum's own follow-up cuts its intervals short.
            found = self._ask(model, "hazard", rows[:1], _LANDMARK + 5, cause=self.causes[0])
            yield Answer("curves", "hazard", rate, *found)
        if self.has_states:
            order = [[*STATES].index(state) for state in model.states_]
            found = self._ask(model, "time_in_state", rows, _HORIZON, start="well", **given)
            yield Answer("times", "time in state", areas[:, order], *found)
            later = self._chances(rows[:1], _LANDMARK, 1)[:, [40]][..., order]
            found = self._ask(model, "states", rows[:1], [40], start="ill", given=_LANDMARK)
            yield Answer("curves", "states from ill", later, *found)
            return
        found = self._ask(model, "restricted_mean", rows, _HORIZON, **given)
        yield Answer("times", "restricted mean", self.given + areas[:, 0], *found)
        alive = truth[0, :, 0]
        if alive[40] < 0.5:  # Or the estimate is often "not reached".
            median = np.interp(np.log(2), -np.log(alive + 1e-300), np.arange(END + 1))
            estimate, ends = self._ask(model, "median", rows[:1], **given)
            ends = ends and tuple(np.minimum(ends, END))
            yield Answer("times", "median", median, np.minimum(estimate, END), ends)
        later = self._chances(rows[:1], _LANDMARK)[:, [40], 0]
        found = self._ask(model, "survival", rows[:1], [40], given=_LANDMARK)
        yield Answer("curves", "survival from a landmark", later, *found)
        if self.design.term == "changing":
            years = np.arange(self.given, END, YEAR)
            path = rows.iloc[[0] * len(years)].assign(start=years, stop=years + YEAR)
            path["dose"] *= years // YEAR
            monthly = self.hazards.monthly(rows[:1], is_growing=True)
            truth = self.hazards.chances(monthly, self.given)[0, self.times, 0]
            yield Answer("curves", "path", truth, *self._ask(model, "path", path, self.times))

    def _uncertain_rows(self, model):
        """Ask for one subject of a new group, and one with a gap, from among those alive."""
        population, design = self.population, self.design

        def survivor(rows):
            alive = self._chances(rows, 0)[:, self.given, 0]
            return rows.iloc[[self.rng.choice(len(rows), p=alive / alive.sum())]]

        if design.groups != "none":
            row = survivor(population.unseen(self.probes))
            if self.has_draws:
                yield from self._curves(model, "unseen", row, row, label=" in a new group")
            if self.n_predictors == 1:
                risks = np.exp(_NODES * population.group_spread(row["z"].iloc[0]))
                spent = np.append(0, self.hazards.monthly(row, grouped=False)[0, 0].cumsum())
                alive = np.exp(-np.outer(spent, risks)) @ _SHARES
                estimate = model.predict_survival(row, 40, given=_LANDMARK)
                yield Answer("unseen", "mean of new groups", alive[40] / alive[_LANDMARK], estimate)
        if design.gaps != "none" and self.has_draws:
            rows = population.subjects(100).iloc[self.rng.choice(100, 8)]
            if design.groups != "none":
                rows = rows.assign(**{g: self.probes[g][0] for g in ("g", "h") if g in rows})
            row = survivor(rows)
            yield from self._curves(
                model, "unseen", row, population.with_gap(row), label=" with a gap"
            )

    def _contrasts(self, model):
        rows, times = self.subjects[:20], self.times[-2:]
        control, treated = (self._chances(rows.assign(arm=arm)).mean(axis=0) for arm in _ARMS[1:])
        change, options = treated - control, {"prob": PROB, "given": self.given}
        area = np.trapezoid(change[self.given : _HORIZON + 1, 0])
        asked = {"survival": (None, times, change[times, 0]), "rmst": (None, _HORIZON, area)}
        if self.n_predictors == 2:
            asked["incidence"] = "ill", times, change[times, 1]
        if self.has_states:
            asked = {"state": ("ill", times, change[times, 1])}
            asked["time_in_state"], options["start"] = ("well", _HORIZON, area), "well"
        for what, (cause, at, truth) in asked.items():
            table = model.contrast(rows, *_ARMS, what=what, at=at, cause=cause, **options)
            yield from_contrast(what, table, truth)
        z, times = rows["z"].to_numpy(), [self.given + YEAR, 30]
        steady = self.hazards.fading(times) if self.design.term == "tv" else np.full(2, ARM)
        truth = steady + np.mean(self.population.curve(z, 1) - self.population.curve(z, 0))
        table = model.contrast(rows, *_ARMS, what="hazard_ratio", at=times, cause=self.causes[0])
        yield from_contrast("hazard ratio", table, truth, np.log)

    def _checks(self, model):
        """Judge the test of proportional hazards, and the metrics on the true predictions."""
        design, table = self.design, self.table
        if design.outcome != "interval" and design.term != "tv":
            tests = model.check_proportional_hazards()
            row = next(label for label in tests.index if label.endswith("f"))
            # It holds the truth if it does not reject.
            yield Answer(
                "metrics", "proportional hazards", 0, 0, (np.nan_to_num(0.05 - tests[row, "p"]), 1)
            )
        if design.outcome not in ("right", "causes") or design.term == "changing":
            return
        chances = self.hazards.chances(self.monthly, self.given)[:, 40]
        risk, alive = chances[:, 1], np.exp(-self.monthly[..., : self.given].sum(axis=(0, 2)))
        outcome = {"event": table.get("event", table.get("to")), "entry": table.get("start")}
        cause = {} if self.n_predictors == 1 else {"cause": "ill"}
        y = survival_target(table["stop"], **outcome, causes=(cause and self.causes) or None)
        own, weight = risk[self.subjects.index], {"sample_weight": table.get("w")}
        shown = (own if cause else 1 - own)[:, None]
        score = metrics.brier_score(y, shown, [40], given=self.given or None, **weight, **cause)
        yield Answer("metrics", "Brier score", np.average(risk * (1 - risk), weights=alive), score)
        if not (cause or self.given):
            time, is_event = self.unobserved["stop"].to_numpy(), self.unobserved["to"] > 0
            first, second = np.nonzero(
                (time[:, None] < time) & (is_event & (time < 40)).to_numpy()[:, None]
            )
            found = metrics.uno_concordance(y, own, tau=40, **weight)
            yield Answer("metrics", "Uno's concordance", np.mean(risk[first] > risk[second]), found)

    def identities(self, model):
        """Yield the name of each identity, its two sides, and how far they may differ."""
        population, design, rows = self.population, self.design, self.probes
        if design.groups != "none":
            rows = _stacked(rows, population.unseen(self.probes)[:1])
        if design.gaps != "none":
            rows = _stacked(rows, population.with_gap(rows.iloc[[0, -1]]))
        if design.strata == "pairs":
            return
        start = {"start": "well"} if self.has_states else {}
        well = model.states_.index("well") if self.has_states else None

        def alive(rows, times, given=self.given):
            if self.has_states:
                return model.predict_states(rows, times, given=given, **start)[..., well]
            return model.predict_survival(rows, times, given=given)

        together = alive(rows, [30, _HORIZON])
        alone = np.vstack([alive(rows[k : k + 1], [30, _HORIZON]) for k in range(len(rows))])
        yield "a row alone", alone, together, _CLOSE
        if design.outcome != "recovery":
            later = alive(rows, _HORIZON, 30)[:, 0]
            # Draws that differ on the past differ on the future, so known rows are checked by draw.
            each = together[:, 1] / together[:, 0]
            spread = np.abs(later - each)[:2].max()
            yield "conditioning", later[2:], each[2:], _AVERAGED + spread
            if self.has_draws and not self.has_states:
                draws = model.predict_draws(self.probes, [30, _HORIZON], given=self.given)
                later = model.predict_draws(self.probes, _HORIZON, given=30)[..., 0]
                yield "conditioning by draw", later * draws[..., 0], draws[..., 1], _EXACT
        grid = np.linspace(self.given, _HORIZON, 201)
        area = np.trapezoid(alive(rows, grid), grid) / _HORIZON
        if self.has_states:
            times = model.predict_time_in_state(rows, _HORIZON, given=self.given, **start)
            yield "times in states add up", times.sum(axis=1) + self.given, _HORIZON, _CLOSE
            yield "area under the curve", times[:, well] / _HORIZON, area, _CLOSE
        else:
            mean = model.predict_restricted_mean(rows, _HORIZON, given=self.given)
            yield "area under the curve", (mean - self.given) / _HORIZON, area, _CLOSE
            for k in range(len(rows)):
                ends = {"entry": [self.given, 25], "time": [25, END]}
                path = model.predict_path(rows.iloc[[k, k]], [30, _HORIZON], **ends)
                yield "a constant path", path, together[k], _CLOSE
        if self.n_predictors == 2:
            each = [model.predict_incidence(rows, 30, c, given=self.given) for c in self.causes]
            yield "chances add up", sum(each)[:, 0] + together[:, 0], 1, _CLOSE
        if self.has_draws:
            estimate, (lower, upper) = self._ask(
                model, "hazard", rows, [30, 55], cause=self.causes[0]
            )
            yield "a hazard within its interval", estimate, estimate.clip(lower, upper), 0
            yield from self._standardising(model, start) if design.term != "changing" else ()

    def _standardising(self, model, start):
        """The fit's own table stands for its subjects, each with its weight."""
        table = self.table[self.table["arm"].notna()]
        people = table.drop_duplicates("id") if "id" in table else table
        inputs, weight = people[[*self.probes]], people.get("w")
        what = {"what": "state", "cause": "well"} if self.has_states else {"what": "survival"}
        options = what | start | {"at": 30, "given": self.given}
        by = people["site"] if "site" in people else (people["arm"] == "treated")
        found = model.contrast(table, *_ARMS, by="site" if "site" in people else "arm", **options)
        is_last = (by == by.max()).to_numpy()
        own = None if weight is None else weight[is_last]
        wanted = model.contrast(inputs[is_last], *_ARMS, sample_weight=own, **options)
        yield "a contrast counts subjects", found["estimate"][-1], wanted["estimate"], _CLOSE
        if not self.has_states:
            ax, given = empty_axes(), self.given or None
            plots.survival_curves(
                model, table, times=[_LANDMARK, 30], given=given, prob=PROB, at_risk=False, ax=ax
            )
            draws = model.predict_draws(inputs, 30, given=self.given)[..., 0]
            means = np.average(draws, axis=-1, weights=weight)
            found = [ax.lines[0].get_ydata()[-1], *np.ravel(band_of(ax, 0, [30]))]
            wanted = [means.mean(), *np.quantile(means, [0.025, 0.975])]
            yield "a plotted curve", found, wanted, 0.15 * (wanted[2] - wanted[1])


def _stacked(*tables):

    return pd.concat(tables, ignore_index=True)
