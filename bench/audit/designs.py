"""The factors that studies vary in, and designs that hold every feasible pair of their settings."""

import math
from functools import cache
from itertools import combinations, product
from typing import NamedTuple

SURVIVAL = ("right", "causes", "interval", "states", "recovery", "recurrent")
FAMILIES = ("gaussian", "student", "binomial", "poisson", "negative_binomial", "ordinal")
FACTORS = {
    "outcome": SURVIVAL + FAMILIES,
    "term": ("linear", "interaction", "smooth", "by", "offset", "dot", "tv", "changing"),
    "groups": ("none", "few", "many", "pairs", "slopes", "nested", "crossed"),
    "method": ("mcmc", "laplace", "variational", "map", "ml"),
    "size": ("medium", "small", "large"),
    "hazard": ("flat", "falling", "rising", "plateau"),
    "ties": ("none", "some", "heavy"),
    "entry": ("zero", "late"),
    "strata": ("none", "few", "pairs"),
    "weights": ("none", "sampling", "clusters"),
    "gaps": ("none", "number", "category"),
    "levels": ("even", "rare"),
    "input": ("normal", "skewed"),
}


class Design(NamedTuple):
    """One setting of each factor. The defaults are the plainest study."""

    outcome: str = "right"
    term: str = "linear"
    groups: str = "none"
    method: str = "mcmc"
    size: str = "medium"
    hazard: str = "flat"
    ties: str = "none"
    entry: str = "zero"
    strata: str = "none"
    weights: str = "none"
    gaps: str = "none"
    levels: str = "even"
    input: str = "normal"

    @classmethod
    def named(cls, name):
        """Read what `name` writes, such as ``causes,ties=heavy``."""
        outcome, *rest = name.split(",")
        return cls(outcome, **dict(part.split("=") for part in rest))

    @property
    def name(self):
        own = [f"{k}={v}" for k, v in self._asdict().items() if v != self._field_defaults[k]]
        return ",".join([self.outcome, *(x for x in own if not x.startswith("outcome"))])

    @property
    def pairs(self):
        return set(combinations(self._asdict().items(), 2))


def _all_but_first(factor):
    return factor, FACTORS[factor][1:]


# Two sets of settings that no study has together.
_MEANINGLESS = [
    *((("outcome", FAMILIES), _all_but_first(f)) for f in ("hazard", "ties", "entry", "strata")),
    (("outcome", FAMILIES), ("term", ("tv", "changing"))),
    (("outcome", FAMILIES), ("method", ("variational", "map", "ml"))),
    (("outcome", ("interval",)), ("term", ("changing",))),
]
# Those that the product refuses. One design of each checks that it does.
_REFUSED = [
    (("outcome", ("interval",)), ("method", ("ml", "variational"))),
    (("outcome", ("interval",)), ("strata", ("pairs",))),
    (("term", ("smooth", "by", "tv")), ("method", ("ml",))),
    (_all_but_first("groups"), ("method", ("ml",))),
    (_all_but_first("groups"), ("weights", ("sampling",))),
]
# Roughly what each setting multiplies the time of a fit by, and the most for one design.
_COSTS = {
    "outcome": {"causes": 2, "interval": 2, "states": 3, "recovery": 4, "recurrent": 1.5},
    "term": {"tv": 3, "changing": 2, "by": 1.5},
    "groups": {"few": 1.5, "many": 1.5, "pairs": 3, "slopes": 4, "nested": 3, "crossed": 3},
    "method": {"variational": 2, "ml": 0.5},
    "size": {"small": 0.6, "large": 2},
    "weights": {"clusters": 1.2},
    "gaps": {"number": 3, "category": 3},
}
_DEAREST = 7
# Dear models, and meetings of three settings that have gone wrong.
_FURTHER = """
right,term=wide,size=small
binomial,term=wide,size=small
right,size=large,ties=heavy,gaps=number
right,groups=few,gaps=number
states,gaps=number
right,strata=pairs,weights=sampling
recurrent,groups=many
right,groups=many,weights=groups
gaussian,groups=many,weights=groups
right,groups=nested,method=laplace,size=large,strata=pairs
linear_network,term=dot,size=small
linear_network,method=laplace,levels=rare,input=skewed
network,term=smooth,size=small
network,term=interaction,method=laplace,size=small,input=skewed
network,term=smooth,method=variational,size=small,levels=rare
classifier,term=smooth,size=small
classifier,term=interaction,method=laplace,levels=rare
multitask,groups=slopes,size=small
multitask,groups=slopes,input=skewed
multitask,groups=many,levels=rare
multitask,groups=few
multitask,term=dot,groups=slopes,size=large
"""


def is_feasible(settings):
    """Tell whether some settings, by factor, can be part of one design."""
    return not any(
        settings.get(a) in some and settings.get(b) in others
        for (a, some), (b, others) in _MEANINGLESS + _REFUSED
    )


def _cost(settings):
    return math.prod(_COSTS.get(factor, {}).get(own, 1) for factor, own in settings.items())


def feasible_pairs():
    """Return every pair of settings that a study can have, in a fixed order."""
    each = [[(factor, level) for level in levels] for factor, levels in FACTORS.items()]
    pairs = (pair for two in combinations(each, 2) for pair in product(*two))
    return [pair for pair in pairs if is_feasible(dict(pair))]


@cache
def covering():
    """Start each design from a pair that is still lacking, and add the settings that bring most."""
    order, designs = feasible_pairs(), []
    lacking = {frozenset(pair) for pair in order}
    for pair in order:
        if frozenset(pair) not in lacking:
            continue
        chosen = dict(pair)
        for factor in (factor for factor in FACTORS if factor not in chosen):
            gains = {
                level: sum(frozenset([(factor, level), own]) in lacking for own in chosen.items())
                for level in FACTORS[factor]
                if is_feasible(tried := chosen | {factor: level})
                and _cost(tried) <= max(_DEAREST, _cost(chosen))
            }
            best = [level for level, gain in gains.items() if gain == max(gains.values())]
            # Equals take turns, or each family would get the same designs. No gain means plain.
            chosen[factor] = best[len(designs) % len(best) * bool(gains[best[0]])]
        designs.append(Design(**chosen))
        lacking -= set(map(frozenset, designs[-1].pairs))
    return tuple(designs)


def refused():
    """Return a design for each kind of refusal."""
    return [Design(**{a: some[0], b: others[0]}) for (a, some), (b, others) in _REFUSED]


def all_designs():
    """Return those of the whole audit."""
    return list(dict.fromkeys([*covering(), *refused(), *map(Design.named, _FURTHER.split())]))
