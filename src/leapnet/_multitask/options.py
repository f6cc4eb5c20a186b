"""Checks of the multitask model's own options."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from leapnet._data.features import check_policies
from leapnet._multitask.fitting.methods import unit_candidates
from leapnet._multitask.fitting.solve import SOLVERS
from leapnet._options import check_choice, check_count, check_positive


def check_task_options(options: Mapping[str, Any]) -> None:
    """Refuse bad values, and those that do not go together."""
    check_policies(options["missing"], options["unseen"])
    check_choice("activation", options["activation"], ("linear", "tanh"))
    check_choice("solver", options["solver"], SOLVERS)
    check_count("n_init", options["n_init"])
    check_count("max_iter", options["max_iter"])
    check_positive("tol", options["tol"])
    for name in ("fit_intercept", "standardize", "whiten"):
        if not isinstance(options[name], bool | np.bool_):
            raise ValueError(f"{name} must be True or False, not {options[name]!r}.")
    for n_hidden in unit_candidates(options["n_hidden"], options["fit_intercept"]):
        check_count("n_hidden, unless 'auto' or a list to choose from,", n_hidden, least=0)
    check_choice("mean", options["mean"], ("free", "units"))
    if options["random"] is not None:
        _check_random(options)
    can_sample = options["activation"] == "linear" and options["mean"] == "free"
    if options["method"] == "mcmc" and not can_sample:
        raise ValueError(
            "method='mcmc' needs activation='linear' and mean='free'. Leave those at their "
            "defaults, or use method='auto'."
        )


def _check_random(options: Mapping[str, Any]) -> None:
    random = options["random"]
    if not hasattr(random, "__len__"):
        raise TypeError(
            f"random must be None or a list of inputs, such as ['dose'], not {random!r}. "
            "A seed goes in random_state."
        )
    if options["mean"] == "units":
        raise ValueError(
            "With mean='units', an input left out of random would have no effect at all. Use "
            "mean='free', or leave random=None."
        )
    if options["whiten"] and len(random):
        raise ValueError(
            "whiten=True mixes each task's inputs, so random cannot pick some. Leave out one."
        )
