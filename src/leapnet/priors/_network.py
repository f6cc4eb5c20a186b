"""Priors for feed-forward networks, in the form that Radford Neal's fbm software gives them."""

import math
from numbers import Real
from typing import Any

from sklearn.base import BaseEstimator

from leapnet._options import option_class
from leapnet.priors._gamma import Gamma

_ALPHAS = ("alpha", "unit_alpha", "weight_alpha")
_NOTATION = "[x]width[:alpha[:unit_alpha[:weight_alpha]]], such as 'x0.05:0.5:1'"

TIED = "tied"
# What "auto" stands for, except in a linear model.
_AUTO = {"input_weights": "x1:1:2", "noise": "0.02:0.5"}


@option_class("weight_prior")
class WeightPrior(BaseEstimator):
    """Zero-mean Gaussian weights under up to three levels of Gamma precisions.

    With G(mu, alpha) the Gamma distribution of mean mu and shape alpha / 2, the group has a
    precision G(1 / width**2, alpha), each source unit has one around the group's, and each weight
    has one around its unit's. A level whose alpha is None equals the level above.

    Parameters
    ----------
    width : float
        The typical size of a weight; with no alphas, its standard deviation. ``inf`` is flat.
    alpha, unit_alpha, weight_alpha : float or None
        Smaller is vaguer. On input weights, ``unit_alpha`` gives automatic relevance
        determination. On biases it gives each bias a precision of its own.
    scaled : bool
        Whether to shrink the width with the number of source units (fbm's "x"), so that the
        prior over functions has a limit as the layer grows.

    Notes
    -----
    With J source units and alpha the lowest one below the top level, ``scaled`` multiplies the mean
    precision by J if there is none, by ``J alpha / (alpha - 2)`` above 2, by ``J log J`` at 2 (by J
    if J < 3), and by ``J ** (2 / alpha)`` below 2. Biases cannot be scaled.
    """

    def __init__(
        self,
        width: float,
        alpha: float | None = None,
        unit_alpha: float | None = None,
        weight_alpha: float | None = None,
        scaled: bool = False,
    ) -> None:
        self.width = width
        self.alpha = alpha
        self.unit_alpha = unit_alpha
        self.weight_alpha = weight_alpha
        self.scaled = scaled

    @classmethod
    def parse(cls, notation: str) -> "WeightPrior":
        """Read fbm's notation, ``[x]width[:alpha[:unit_alpha[:weight_alpha]]]``.

        An empty alpha is omitted: ``"x0.1::2"`` has precisions for the units alone.
        """
        text = notation.strip()
        width, *fields = text.removeprefix("x").split(":")
        try:
            alphas = {
                name: float(field) if field else None
                for name, field in zip(_ALPHAS[: len(fields)], fields, strict=True)
            }
            prior = cls(float(width), scaled=text.startswith("x"), **alphas)
        except ValueError:
            raise ValueError(f"Cannot read the prior {notation!r}: write {_NOTATION}.") from None
        prior._check(repr(notation))
        return prior

    def _alphas(self) -> list[float]:
        return [math.inf if (alpha := getattr(self, name)) is None else alpha for name in _ALPHAS]

    def _check(self, name: str) -> None:
        for field, value in zip(("width", *_ALPHAS), (self.width, *self._alphas()), strict=True):
            if isinstance(value, bool) or not (isinstance(value, Real) and float(value) > 0):
                raise ValueError(f"The {field} of {name} must be a positive number, not {value!r}.")
        if self.width == math.inf and min(self._alphas()) < math.inf:
            raise ValueError(f"{name} has an infinite width, which is flat and takes no alpha.")
        if not (1e-100 < self.width < 1e100 or self.width == math.inf):
            raise ValueError(f"The width of {name} must lie between 1e-100 and 1e100, or be inf.")
        if self.scaled not in (True, False):
            raise ValueError(f"scaled of {name} must be True or False, not {self.scaled!r}.")

    def _mean_precision(self, n_sources: int) -> float:
        if not self.scaled:
            return self.width**-2.0
        _, unit_alpha, weight_alpha = self._alphas()
        alpha = weight_alpha if weight_alpha < math.inf else unit_alpha
        if alpha == math.inf:
            factor = float(n_sources)
        elif alpha > 2:
            factor = n_sources * alpha / (alpha - 2)
        elif alpha == 2:
            factor = n_sources * max(math.log(n_sources), 1.0)
        elif 2 / alpha * math.log10(n_sources) < 100:
            factor = n_sources ** (2 / alpha)
        else:
            raise ValueError(f"Scaling {self!r} for {n_sources} units overflows: raise its alpha.")
        return factor / self.width**2


Part = WeightPrior | Gamma | str | float


@option_class("network_prior")
class NetworkPrior(BaseEstimator):
    """The prior of a feed-forward network. Its defaults are ``prior="auto"``.

    Each part is a :class:`WeightPrior`, the same in fbm's notation, a number (a fixed standard
    deviation) or a :class:`Gamma` (on one precision). Widths refer to the data as the network
    sees it, which is standardised unless the estimator has ``standardize=False``.

    Parameters
    ----------
    input_weights : WeightPrior, str, float or Gamma
        The weights that leave the inputs; in a linear model, the coefficients. "auto" is
        ``"x1:1:2"``, which learns each input's relevance. In a linear model it is a weak fixed
        prior, of about 2.5, unless there are under 1.25 rows for each input.
    hidden_biases, hidden_weights : WeightPrior, str, float or Gamma
        Each hidden layer's biases, and the weights between hidden layers. Every layer gets
        precisions of its own.
    output_weights, output_biases : WeightPrior, str, float or Gamma
        ``output_weights`` and ``hidden_weights`` may be ``"tied"``, to share the single
        precision of the input weights.
    noise : WeightPrior, str, float or Gamma, or a list with one for each real target
        The noise of each real target, with at most one alpha. "auto" is ``"0.02:0.5"``, or
        ``"0.001:0.5"`` beside a linear model's weak prior.
    full_noise : bool
        Whether the noise of several targets is correlated. Its precision matrix is then Wishart,
        and each target's noise variance keeps the prior that ``noise`` gives it.
    direct_weights : WeightPrior, str, float or Gamma
        The linear path from inputs to outputs, which ``n_hidden="auto"`` adds.
    noise_weights : WeightPrior, str, float or Gamma
        Under ``noise="input"``, the weights that give the log of the noise's scale.

    Notes
    -----
    fbm is Radford Neal's software for flexible Bayesian modelling. In its notation, ``"w:a:b:c"``
    is ``WeightPrior(w, a, b, c)``, an omitted level as in ``"w::b"`` equals the one above, and a
    leading ``x`` is ``scaled=True``. ``NetworkPrior.preset("neal").set_params(noise=0.1)`` varies
    one part of a preset:

    | Part | "auto" | "neal" | "rasmussen" | "lyngby" |
    |---|---|---|---|---|
    | input_weights | x1:1:2 | 0.05:0.5 | 0.05:1:0.5 | 1:0.5 |
    | hidden_biases | 0.5:1 | 0.05:0.5 | 0.05:0.5 | 3 |
    | hidden_weights, output_weights | x1:1 | x0.05:0.5 | 0.05:1:0.5 | tied |
    | output_biases | 10 | 100 | 1000 | 100 |
    | noise | 0.02:0.5 | 0.05:0.5 | 0.05:0.5 | 0.05:0.5 |

    Under ``method="map"``, "lyngby" is instead that toolbox's recipe: one weight decay, validation
    on the last quarter of the rows, and pruning.

    With N rows the noise sd can hardly fall below ``w sqrt(a / N)``, so lower w for nearly exact
    targets. Under ``full_noise``, K targets' Wishart has ``a + K - 1`` degrees of freedom and the
    inverse scale ``diag(a w**2)``. Student's ``log(df - 2)`` is normal with mean 1.5 and sd 1.5,
    and the log of a negative binomial's dispersion with mean -1 and sd 3.

    A category enters as orthonormal contrasts, which share their precisions. With
    ``standardize=False``, any two of its levels lie one unit apart.

    A linear model's weak prior has an sd of 2.5 per sd of the input, times the sd of a real target.
    On a log or logit scale, two levels differ with an sd of 5. Those sds are multiplied by the root
    of the input's variance inflation factor, so that collinear inputs are not shrunk either. They
    follow the data's scale under ``standardize=False`` too, except for "smc".
    """

    def __init__(
        self,
        input_weights: Part = "auto",
        hidden_biases: Part = "0.5:1",
        hidden_weights: Part = "x1:1",
        output_weights: Part = "x1:1",
        output_biases: Part = 10.0,
        noise: Part | list[Part] = "auto",
        full_noise: bool = False,
        *,
        direct_weights: Part = "x1:1:4",
        noise_weights: Part = "x0.2:1",
    ) -> None:
        self.input_weights = input_weights
        self.hidden_biases = hidden_biases
        self.hidden_weights = hidden_weights
        self.output_weights = output_weights
        self.output_biases = output_biases
        self.noise = noise
        self.full_noise = full_noise
        self.direct_weights = direct_weights
        self.noise_weights = noise_weights

    def set_params(self, **params: Any) -> "NetworkPrior":
        """Set parts. One such as ``noise__width`` also applies to a part in fbm's notation."""
        for part in {name.split("__")[0] for name in params if "__" in name} & vars(self).keys():
            value = params.get(part, getattr(self, part))
            if not hasattr(value, "set_params"):
                params[part] = as_weight_prior(value, part)
        super().set_params(**params)
        return self

    @classmethod
    def preset(cls, name: str) -> "NetworkPrior":
        """Return "auto", "neal", "rasmussen" or "lyngby" as an object whose parts can be set."""
        if name not in _PRESETS:
            raise ValueError(
                f"prior must be one of {', '.join(map(repr, _PRESETS))} or a NetworkPrior, not "
                f"{name!r}. fbm's notation goes inside one: NetworkPrior(input_weights='0.05:0.5')."
            )
        return cls(**_PRESETS[name])


_PRESETS: dict[str, dict[str, Any]] = {
    "auto": {},
    "neal": {
        "input_weights": "0.05:0.5",
        "hidden_biases": "0.05:0.5",
        "hidden_weights": "x0.05:0.5",
        "output_weights": "x0.05:0.5",
        "output_biases": 100.0,
        "noise": "0.05:0.5",
    },
    "rasmussen": {
        "input_weights": "0.05:1:0.5",
        "hidden_biases": "0.05:0.5",
        "hidden_weights": "0.05:1:0.5",
        "output_weights": "0.05:1:0.5",
        "output_biases": 1000.0,
        "noise": "0.05:0.5",
    },
    # method="map" fits the toolbox's own form: one decay, flat biases and unit noise. That form
    # has no posterior, so the methods that integrate get this nearest proper relative.
    "lyngby": {
        "input_weights": "1:0.5",
        "hidden_biases": 3.0,
        "hidden_weights": TIED,
        "output_weights": TIED,
        "output_biases": 100.0,
        "noise": "0.05:0.5",
    },
}


def as_network_prior(prior: object) -> NetworkPrior:
    """Return an estimator's ``prior`` option as an object."""
    if isinstance(prior, str):
        return NetworkPrior.preset(prior)
    if not isinstance(prior, NetworkPrior):
        raise TypeError(f"prior must be the name of a preset or a NetworkPrior, not {prior!r}.")
    return prior


def as_weight_prior(part: Any, name: str) -> WeightPrior:
    """Return any accepted form of a part of a network's prior as a checked WeightPrior."""
    if isinstance(part, str):
        return WeightPrior.parse(_AUTO.get(name, part) if part == "auto" else part)
    if isinstance(part, Gamma):
        part._check(name)
        part = WeightPrior(math.sqrt(part.rate / part.shape), 2 * part.shape)
    elif isinstance(part, Real):
        part = WeightPrior(part)  # type: ignore[arg-type]
    elif not isinstance(part, WeightPrior):
        raise TypeError(
            f"{name} must be a WeightPrior, a Gamma, a number or {_NOTATION}, not {part!r}."
        )
    part._check(name)
    return part
