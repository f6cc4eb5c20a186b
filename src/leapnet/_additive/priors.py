"""The prior that a formula's terms get, as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from typing import NamedTuple, Self

import numpy as np

from leapnet._data.formula import Design, Rows
from leapnet._data.messages import listing
from leapnet._data.outcomes import SurvivalOutcome
from leapnet._io.tree import Record, pick
from leapnet._survival.likelihood.exposure import interval_of
from leapnet._typing import Floats, Integers
from leapnet.priors import Gamma, Normal, SurvivalPrior

# The default prior of each kind of term's precision. But for `ridge` and groups, a precision is one
# over the term's mean square. Shapes near zero are nearly flat in the term's log size, so that the
# posterior can switch it off. `python -m bench.neutral` measures those that "auto" uses.
# A named `tv` is shrunk less: under a tighter prior, a delayed effect seems to start at once.
PRECISION_PRIORS = {
    "ridge": Gamma(1.0, 0.01),
    "s": Gamma(0.5, 0.002),
    "net": Gamma(0.1, 1e-4),
    "tv(.)": Gamma(0.1, 1e-5),
    "tv": Gamma(1.0, 0.1),
    "group": Gamma(0.5, 0.02),
}
# An effect varies as a sum of cosines in time, whose sds fall with frequency as a random walk's do.
# Many such effects get fewer cosines each. `tv(.)` gets one: more made its predictions worse.
_MOST_WAVES, _FEWEST_WAVES, _VARYING_WEIGHTS = 8, 2, 40
FIXED = -1


class Effect(NamedTuple):
    """Some weights under a Gamma precision of their own.

    Attributes
    ----------
    kind : {"linear", "columns", "varying", "group"}
    size : int
        The term's columns or groups.
    """

    name: str
    kind: str
    size: int
    shape: float
    rate: float


@dataclass(frozen=True, eq=False)
class Terms:
    """What a formula adds to a survival model.

    Attributes
    ----------
    basis, mean : (linear, rank) and (linear,) float
        The linear coefficients are ``mean + basis @ u``, with u independent a priori.
    owner : (rank,) int
        The position in ``effects`` of each u's precision, or ``FIXED`` for a precision of one.
    effects : tuple of Effect
        In the order of their weights.
    waves : (J, intervals) float
        The functions of time that a varying effect combines.
    n_strata : int
    """

    basis: Floats
    mean: Floats
    owner: Integers
    effects: tuple[Effect, ...]
    waves: Floats
    n_strata: int

    @classmethod
    def of(
        cls,
        design: Design,
        rows: Rows,
        outcome: SurvivalOutcome,
        edges: Floats,
        prior: SurvivalPrior,
    ) -> Self:
        """Give each term its prior."""
        given = checked_priors(prior.terms or {}, design)
        fixed = {label: normal for label, normal in given.items() if isinstance(normal, Normal)}

        def effect(name: str, kind: str, size: int, default: Gamma) -> Effect:
            gamma = given.get(name, default)
            assert isinstance(gamma, Gamma)
            return Effect(name, kind, size, float(gamma.shape), float(gamma.rate))

        basis, term_of = design.prior_basis(rows.inputs, outcome.weight, fixed)
        mean, owner = np.zeros(len(basis)), np.full(len(term_of), FIXED)
        linear: dict[str, Effect] = {}
        for position, term in enumerate(design.linear):
            if (normal := fixed.get(term.label)) is not None:
                scale = np.where(design.constant, 0.0, design.scale)[term.columns]
                mean[term.columns] = normal.mean * scale
                basis[term.columns, term_of == position] *= normal.sd * scale[:, None]
                continue
            name = f"precision({term.label})" if prior.coef == "ard" else "coef_precision"
            name, gamma = (
                ("ridge", PRECISION_PRIORS["ridge"])
                if term.is_ridge
                else (name, prior.coef_precision)
            )
            linear.setdefault(name, effect(name, "linear", 0, gamma))
            owner[term_of == position] = list(linear).index(name)

        effects = list(linear.values())
        for smooth in design.bases:
            size = smooth.columns.stop - smooth.columns.start
            effects.append(effect(smooth.label, "columns", size, PRECISION_PRIORS[smooth.kind]))
        for varying in design.varying:
            default = PRECISION_PRIORS.get(varying.label, PRECISION_PRIORS["tv"])
            size = varying.columns.stop - varying.columns.start
            effects.append(effect(varying.label, "varying", size, default))
        for group in design.groups:
            effects.append(
                effect(
                    group_name(group.label), "group", len(group.levels), PRECISION_PRIORS["group"]
                )
            )
        n_waves = 0
        if design.varying:
            n_waves = min(
                max(_VARYING_WEIGHTS // rows.varying.shape[1], _FEWEST_WAVES), _MOST_WAVES
            )
            n_waves = 1 if [term.label for term in design.varying] == ["tv(.)"] else n_waves
        waves = _waves(n_waves, outcome.at_midpoints(), edges)
        return cls(basis, mean, owner, tuple(effects), waves, max(len(design.strata), 1))

    def of_kind(self, kind: str) -> list[Effect]:
        """Return the effects of one kind."""
        return [effect for effect in self.effects if effect.kind == kind]

    def record(self) -> Record:
        """Return what :meth:`from_record` needs."""
        effects = [pick(effect, "name", "kind", "size", "shape", "rate") for effect in self.effects]
        return pick(self, "basis", "mean", "owner", "waves", "n_strata") | {"effects": effects}

    @classmethod
    def from_record(cls, record: Record) -> Self:
        """Return stored terms."""
        fields: Record = record | {"effects": tuple(Effect(**each) for each in record["effects"])}
        return cls(**fields)


def group_name(label: str) -> str:
    """Return a group term as a formula writes it."""
    return f"(0 + {label})" if " | " in label else f"(1 | {label})"


def _waves(count: int, outcome: SurvivalOutcome, edges: Floats) -> Floats:
    """Return cosines of the share of events so far, of mean zero and total variance one."""
    n_intervals = len(edges) - 1
    if not count:
        return np.zeros((0, n_intervals))
    events = np.bincount(
        interval_of(outcome.exit, edges), outcome.weight * outcome.event, n_intervals
    )
    shares = events / events.sum()
    frequencies = np.arange(1, max(min(count, n_intervals - 1), 1) + 1)[:, None]
    waves = np.cos(np.pi * frequencies * (shares.cumsum() - shares / 2)) / frequencies
    waves -= (waves @ shares)[:, None]
    variance = np.sum(waves**2 @ shares)
    return waves / np.sqrt(variance) if variance > 1e-12 else 0 * waves


def checked_priors(
    given: Mapping[str, Normal | Gamma], design: Design
) -> dict[str, Normal | Gamma]:
    """Return the priors by the design's own labels, and refuse one that has no term."""
    wants: dict[str, type] = {term.label: Normal for term in design.linear}
    wants |= {term.label: Gamma for term in design.bases} | {t.label: Gamma for t in design.varying}
    wants |= {group_name(term.label): Gamma for term in design.groups}
    if any(term.is_ridge for term in design.linear):
        wants["ridge"] = Gamma

    def spelling(label: str) -> tuple[str, ...]:
        return tuple(sorted("".join(label.replace("`", "").split()).split(":")))

    labels, found = {spelling(label): label for label in wants}, {}
    for name, prior in given.items():
        if (label := name if name in wants else labels.get(spelling(name))) is None:
            nearest = "".join(
                f" Did you mean {near!r}?" for near in get_close_matches(name, wants, 1)
            )
            raise ValueError(
                f"The prior names the term {name!r}, but the model has {listing(wants, 12)}."
                + nearest
            )
        if not isinstance(prior, wants[label]):
            kind = (
                "Normal on its coefficients" if wants[label] is Normal else "Gamma on its precision"
            )
            raise TypeError(f"The term {name!r} takes a {kind}, not {prior!r}.")
        found[label] = prior
    return found
