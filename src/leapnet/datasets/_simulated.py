"""Simulated problems for examples and tests."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq

from leapnet._data.outcomes import survival_target
from leapnet._data.targets import read_numbers
from leapnet._typing import Floats


def make_neal_regression(
    n_rows: int = 100, *, noise: float = 0.1, random_state: Any = None
) -> tuple[Floats, Floats]:
    """Simulate Radford Neal's regression problem.

    ``x`` is standard normal, and ``y = 0.3 + 0.4 x + 0.5 sin(2.7 x) + 1.1 / (1 + x^2)`` plus
    Gaussian noise.

    Parameters
    ----------
    n_rows : int, default 100
    noise : float, default 0.1
        The sd of the noise. It does not affect ``X``, so 0 gives the true curve.
    random_state : int or numpy.random.Generator, optional

    Returns
    -------
    X : ndarray of shape (rows, 1)
    y : ndarray of shape (rows,)
    """
    rng = np.random.default_rng(random_state)
    x = rng.standard_normal(n_rows)
    mean = 0.3 + 0.4 * x + 0.5 * np.sin(2.7 * x) + 1.1 / (1 + x**2)
    return x[:, None], rng.normal(mean, noise)


def make_proportional_hazards(
    n_rows: int = 500,
    *,
    coef: Any = (1.0, -0.5, 0.25, 0.0, 0.0),
    shape: float = 1.5,
    censoring: float = 0.3,
    random_state: Any = None,
) -> tuple[Floats, NDArray[np.void]]:
    """Simulate Weibull survival, ``S(t | x) = exp(-t^shape exp(x @ coef))``.

    Parameters
    ----------
    n_rows : int, default 500
    coef : array-like, default (1, -0.5, 0.25, 0, 0)
        The log hazard ratio of each standard normal input.
    shape : float, default 1.5
        Above 1 the hazard rises with time; at 1 it is constant.
    censoring : float, default 0.3
        The expected share of rows censored, at independent exponential times.
    random_state : int or numpy.random.Generator, optional

    Returns
    -------
    X : ndarray of shape (rows, inputs)
    y : structured array of shape (rows,)
        As from :func:`leapnet.survival_target`.
    """
    if not shape > 0:
        raise ValueError(f"shape must be positive, not {shape!r}.")
    rng = np.random.default_rng(random_state)
    coef = read_numbers(coef, "coef")
    X = rng.standard_normal((n_rows, len(coef)))
    time = (rng.standard_exponential(n_rows) * np.exp(-X @ coef)) ** (1 / shape)
    return X, _censor(time, censoring, rng)


def make_crossing_hazards(
    n_rows: int = 500, *, n_inputs: int = 3, censoring: float = 0.3, random_state: Any = None
) -> tuple[Floats, NDArray[np.void]]:
    """Simulate an early and a late hazard that the first input moves in opposite directions.

    ``S(t | x) = exp(-sqrt(t) exp(x0) / 2 - t^3 exp(-x0) / 2)``: survival curves cross, which
    takes two hidden units to fit. The inputs are standard normal, and only the first matters.

    Parameters
    ----------
    n_rows : int, default 500
    n_inputs : int, default 3
    censoring : float, default 0.3
        The expected share of rows censored, at independent exponential times.
    random_state : int or numpy.random.Generator, optional

    Returns
    -------
    X : ndarray of shape (rows, inputs)
    y : structured array of shape (rows,)
        As from :func:`leapnet.survival_target`.
    """
    if n_inputs < 1:
        raise ValueError(f"n_inputs must be at least 1, not {n_inputs!r}.")
    rng = np.random.default_rng(random_state)
    X = rng.standard_normal((n_rows, n_inputs))
    early = (2 * rng.standard_exponential(n_rows) * np.exp(-X[:, 0])) ** 2
    late = np.cbrt(2 * rng.standard_exponential(n_rows) * np.exp(X[:, 0]))
    return X, _censor(np.minimum(early, late), censoring, rng)


def _censor(time: Floats, share: float, rng: np.random.Generator) -> NDArray[np.void]:
    if not 0 <= share < 1:
        raise ValueError(f"censoring must be at least 0 and below 1, not {share!r}.")
    if share == 0 or not len(time):
        return survival_target(time, np.ones(len(time), dtype=bool))

    def excess(log_rate: float) -> float:
        return -np.expm1(-np.exp(log_rate) * time).mean() - share

    limit = rng.exponential(np.exp(-brentq(excess, -200, 200)), len(time))
    return survival_target(np.minimum(time, limit), time <= limit)
