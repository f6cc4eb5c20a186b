"""Reading and checking the options that only networks have."""

import math
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from leapnet._network.layers import split_layers
from leapnet._network.limits import check_hidden
from leapnet._network.model import NetworkModel
from leapnet._network.optimising.point import DECAY_GRID, Regularisation
from leapnet._network.optimising.pruning import PRUNERS
from leapnet._network.optimising.selection import CRITERIA
from leapnet._network.optimising.training import OPTIMIZERS
from leapnet._network.optimising.variational import COVARIANCES
from leapnet._network.reading.targets import LIKELIHOODS, NOISES, Distribution
from leapnet._options import check_choice, check_count, is_auto, is_word
from leapnet.priors._network import NetworkPrior, as_network_prior, as_weight_prior

# The lyngby toolbox validates on one block at the end of the data.
_LYNGBY_HELD_OUT = 0.25


def hidden_sizes(n_hidden: Any) -> tuple[int, ...]:
    """Return the units in each hidden layer."""
    if np.ndim(n_hidden) == 0:
        check_count("n_hidden, unless a tuple or 'auto',", n_hidden, least=0)
        return (int(n_hidden),) if n_hidden else ()
    for size in n_hidden:
        check_count("Each layer of n_hidden", size)
    return tuple(map(int, n_hidden))


def check_network_options(options: Mapping[str, Any]) -> None:
    """Refuse bad values of an estimator's network options."""
    if not is_auto(options["n_hidden"]):
        check_hidden(hidden_sizes(options["n_hidden"]))
    as_network_prior(options["prior"])
    if not isinstance(options["standardize"], bool | np.bool_):
        raise ValueError(f"standardize must be True or False, not {options['standardize']!r}.")
    _decays(options["weight_decay"])
    check_choice("optimizer", options["optimizer"], ("auto", *OPTIMIZERS))
    check_choice("covariance", options["covariance"], COVARIANCES)
    if options["pruning"] is not None:
        check_choice("pruning, unless None,", options["pruning"], ("auto", *PRUNERS))
    for name, least in (("max_iter", 1), ("n_restarts", 0)):
        if not is_auto(options[name]):
            check_count(f"{name}, unless 'auto',", options[name], least)
    selection = options["selection"]
    if not (
        (isinstance(selection, str) and selection in ("auto", *CRITERIA))
        or (isinstance(selection, Integral) and int(selection) >= 2)
        or (isinstance(selection, Real) and 0 < float(selection) < 1)
    ):
        raise ValueError(
            "selection must be 'auto', 'gpe', 'fpe', a number of blocks (2 or more) or the share "
            f"of rows in one validation block (between 0 and 1), not {selection!r}."
        )


def check_distribution(distribution: Distribution, method: Any, prior: Any) -> None:
    """Refuse a likelihood or a noise that is unknown, or that the other options cannot serve."""
    check_choice("likelihood", distribution.likelihood, LIKELIHOODS)
    check_choice("noise", distribution.noise, NOISES)
    if distribution.noise == "input" and distribution.is_count:
        raise ValueError(
            "noise='input' is for real targets: the variance of a count follows its mean. For "
            "counts that vary more than Poisson's, use likelihood='negative_binomial'."
        )
    if distribution.noise == "input" and method in ("laplace", "map", "ml"):
        raise ValueError(
            f"noise='input' does not suit method={method!r}: at a mode the noise shrinks around "
            "each row that is fitted well, so the intervals would be too narrow. Use "
            "method='mcmc', 'smc' or 'variational'."
        )
    if not distribution.is_gaussian and as_network_prior(prior).full_noise:
        raise ValueError(
            "full_noise=True needs likelihood='gaussian' and noise='constant': under the others "
            "the targets are independent given the network."
        )


def point_search(options: Mapping[str, Any], model: NetworkModel) -> Regularisation:
    """Return what method="map" or "ml" is to search over."""
    decays = (0.0,) if options["method"] == "ml" else _decays(options["weight_decay"])
    is_lyngby = options["method"] == "map" and is_word(options["prior"], "lyngby")
    selection, pruning = options["selection"], options["pruning"]
    if is_lyngby and selection == "auto":
        selection = _LYNGBY_HELD_OUT
    if pruning == "auto":
        pruning = "obd" if is_lyngby else None
    is_fixed = not model.parameters.hyperprior.is_learnt.any()
    is_mode = is_fixed and _mode_of_prior(options, has_real_targets=model.n_real > 0)
    return Regularisation(None if is_mode else decays, selection, pruning)


def point_estimate_ignores_prior(options: Mapping[str, Any], has_real_targets: bool) -> bool:
    """Tell whether ``prior`` says anything that method="map" or "ml" has no use for."""
    if _mode_of_prior(options, has_real_targets) or (
        options["method"] == "map" and is_word(options["prior"], "lyngby")
    ):
        return False
    prior = as_network_prior(options["prior"])
    return prior.get_params() != NetworkPrior(full_noise=prior.full_noise).get_params()


def require_proper(model: NetworkModel, method: str) -> None:
    """Refuse flat priors on weights that the likelihood can never pin down."""
    *hidden, last = split_layers(model.parameters.penalty == 0, model.sizes)
    in_softmax = any(last[:, own].any() for family, own in model.outputs if family.has_free_shift)
    if (
        in_softmax
        or (model.layout.direct(model.parameters.penalty) == 0).any()
        or (hidden and (last[:-1].any() or any(layer.any() for layer in hidden)))
    ):
        raise ValueError(
            "A flat prior (an infinite width) around hidden units or under a softmax leaves no "
            f"posterior for method={method!r}. Give a finite width, or use method='map'."
        )


def _mode_of_prior(options: Mapping[str, Any], has_real_targets: bool) -> bool:
    """Tell whether method="map" is to use the prior itself, and not a weight decay.

    That takes fixed precisions, which a linear model has by default.
    """
    if options["method"] != "map" or not is_auto(options["weight_decay"]):
        return False
    prior = as_network_prior(options["prior"])
    depth = 1 if is_auto(options["n_hidden"]) else len(hidden_sizes(options["n_hidden"]))
    parts = [prior.input_weights, prior.output_biases]
    if depth:
        parts += [prior.hidden_biases, prior.output_weights] + [prior.hidden_weights] * (depth > 1)
    if has_real_targets:
        parts += prior.noise if isinstance(prior.noise, list | tuple) else [prior.noise]
    # Whoever gives a selection wants a decay to be selected.
    if not depth and is_auto(prior.input_weights) and is_auto(options["selection"]):
        parts = [part for part in parts if not is_auto(part)]
    if any(map(is_auto, parts)):
        return False
    alphas = [as_weight_prior(part, "prior")._alphas() for part in parts if part != "tied"]
    return bool(np.min(alphas, initial=math.inf) == math.inf)


def _decays(weight_decay: Any) -> tuple[float, ...]:
    if is_auto(weight_decay):
        return DECAY_GRID
    values = np.atleast_1d(weight_decay)
    is_numeric = values.ndim == 1 and values.size and values.dtype.kind in "iuf"
    if not (is_numeric and np.isfinite(values).all() and (values >= 0).all()):
        raise ValueError(
            "weight_decay must be 'auto', a non-negative number or a list of them, not "
            f"{weight_decay!r}."
        )
    return tuple(np.unique(values).astype(float).tolist())
