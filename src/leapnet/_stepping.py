"""An estimator's posterior as a target for chains that the user runs."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone

from leapnet._contracts import Problem
from leapnet._estimator.sampling import SamplingEstimator
from leapnet._mcmc.target import Target
from leapnet._results.draws import Draws
from leapnet._runs.fit import DrawsFit
from leapnet._threads import one_blas_thread
from leapnet._typing import Integers


@dataclass(frozen=True, kw_only=True, repr=False)
class ModelTarget(Target):
    """What :func:`model_target` returns.

    Attributes
    ----------
    precision_index : dict of ndarray
        The positions in a chain's ``precisions``, named and shaped as in ``posterior_``. Those
        that the prior fixes have no name.
    weight_index : dict of ndarray
        The same for a network's ``weights``, which act on the inputs and targets as the prior sees
        them. It is empty for the survival model, whose chains run in a rotated basis.
    updates : list
    n_warmup : int
        The sweep that the estimator itself would run, and its warm-up.
    """

    precision_index: dict[str, Integers]
    weight_index: dict[str, Integers]
    updates: list[Any]
    n_warmup: int
    _estimator: SamplingEstimator[Any]
    _problem: Problem

    def fitted(self, draws: Draws, thin: int = 1) -> Any:
        """Return a copy of the estimator, fitted with these draws from ``Sweep.run``.

        It predicts, summarises, plots and saves like any other, but cannot be extended. Give the
        run's ``thin``, by which ``convergence_`` counts the sweeps.
        """
        self._check_draws(draws, thin)
        estimator = copy.copy(self._estimator)
        estimator.thin = thin
        n_gradients = int(draws.statistics["n_gradients"].sum())
        return estimator._adopt(DrawsFit(self._problem, draws, int(thin), n_gradients))

    def __repr__(self) -> str:
        name = type(self._estimator).__name__
        return f"<Target of {name}: {self.n_weights:,} weights, {self.n_precisions:,} precisions>"


def model_target(estimator: Any, X: Any, y: Any = None, **fit_arguments: Any) -> ModelTarget:
    """Return the posterior that ``estimator.fit`` would sample, as a target for :class:`Sweep`.

    Parameters
    ----------
    estimator : any of leapnet's estimators
        Its options define the model, whatever its ``method``. It is not changed.
    X, y, **fit_arguments
        As for its ``fit``.

    Returns
    -------
    ModelTarget
        ``precision_index`` and ``weight_index`` say which of a chain's numbers is which,
        ``updates`` and ``n_warmup`` are the estimator's own sweep, and ``fitted(draws)`` turns
        draws into a fitted estimator.
    """
    if not isinstance(estimator, SamplingEstimator):
        raise TypeError(f"model_target takes one of leapnet's estimators, not {estimator!r}.")
    estimator = clone(estimator).set_params(method="mcmc")
    estimator._check_options()
    with one_blas_thread():
        problem, settings = estimator._read(X, y, **fit_arguments), estimator._settings()
        # The seed only steers hints. It is fixed so that the sweep's own seed settles the draws.
        seed = np.random.SeedSequence(0)
        plan = problem.plan(estimator.sampler, settings.dtype, seed, settings.n_threads)
        target = plan.target()
    blocks = target.prior.blocks if target.report is None else ()
    return ModelTarget(
        **vars(target),
        precision_index={named.name: named.index.copy() for named in target.prior.precisions},
        weight_index={block.name: block.index.copy() for block in blocks},
        updates=list(plan.steps),
        n_warmup=int(settings.chosen.get("n_warmup", plan.n_warmup)),
        _estimator=estimator,
        _problem=problem,
    )
