"""The methods that hand an estimator's draws to ArviZ."""

from typing import Any

from sklearn.utils.validation import check_is_fitted

from leapnet._contracts import Fit, require_rows
from leapnet._memory import memory_limit
from leapnet._results import arviz
from leapnet._results.posterior import Posterior
from leapnet._typing import Floats


class ArvizExport:
    """A mixin for estimators with a ``posterior_``."""

    posterior_: Posterior

    @property
    def _fit(self) -> Fit[Any]:
        raise NotImplementedError

    def to_arviz(self, *, log_likelihood: bool = True) -> Any:
        """Return the draws in the form that the installed ArviZ takes.

        Parameters
        ----------
        log_likelihood : bool
            As in :meth:`to_datatree`.

        Returns
        -------
        arviz.InferenceData or xarray.DataTree
            The first under ArviZ 0.23, the second under ArviZ 1.
        """
        return arviz.as_arviz(self._groups(log_likelihood, needs="arviz"))

    def to_datatree(self, *, log_likelihood: bool = True) -> Any:
        """Return the draws as an xarray DataTree, with named and labelled dimensions.

        Parameters
        ----------
        log_likelihood : bool
            Include the log-likelihood of every training row (or subject) at every draw, times
            its weight, as ArviZ's ``loo`` and ``compare`` need. Rows of weight 0 are left out.

        Returns
        -------
        xarray.DataTree
            With the groups ``posterior``, ``log_likelihood`` and, for MCMC, ``sample_stats``.

        Notes
        -----
        The log-likelihood takes 8 bytes for each row and draw. It has all its constants, in your
        units, so models of the same rows can be compared. Survival models must share
        ``exposure="exact"``, or else their intervals. Rows are in training order, and subjects in
        the order of their labels. A network also exports ``observed_data`` and
        ``posterior_predictive``.

        A slash or a control character in a variable's name becomes ``_``, and its ``long_name``
        keeps the original. ``sample_stats`` has ``acceptance_rate``, ``n_steps`` and
        ``total_log_likelihood``. Laplace and variational draws are independent, so their R-hat and
        ESS say nothing of the approximation.
        """
        return arviz.as_datatree(self._groups(log_likelihood, needs="xarray"))

    def _pointwise_log_likelihood(self) -> Floats:
        """Return a new (chain, draw, observation) array for the training data."""
        raise NotImplementedError

    def _observations(self) -> tuple[str, Floats]:
        """Return what an observation is called, and the weight that each one's term still lacks."""
        raise NotImplementedError

    def _log_scale(self) -> float:
        """Return what scaling the targets has added to the total log-likelihood."""
        return 0.0

    def _groups(self, log_likelihood: bool, needs: str) -> dict[str, Any]:
        check_is_fitted(self)
        if not hasattr(self, "posterior_"):
            raise ValueError("A point estimate has no draws to export. Fit with method='mcmc'.")
        arviz.require(needs)
        if not log_likelihood:
            return arviz.make_groups(self.posterior_, None, self._log_scale())
        require_rows(self._fit.problem, "The log-likelihood, unless log_likelihood=False,")
        name, weight = self._observations()
        n_draws = self.posterior_.n_chains * self.posterior_.n_draws
        if (size := 8 * n_draws * len(weight)) > memory_limit():
            raise ValueError(
                f"The log-likelihood of {len(weight):,} {name}s at {n_draws:,} draws needs "
                f"{size / 1e9:,.1f} GB, which is more than the memory. Pass log_likelihood=False, "
                "and compare models by log_predictive on held-out rows."
            )
        values = self._pointwise_log_likelihood()
        values *= weight
        return arviz.make_groups(self.posterior_, (name, values), self._log_scale())
