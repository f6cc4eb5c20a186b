"""The multitask model's fit by empirical Bayes: what it reports, and its stored form."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from leapnet._data.features import Encoding
from leapnet._io.tree import Record, pick
from leapnet._multitask.likelihood import Shared
from leapnet._multitask.model import Form, MultitaskModel
from leapnet._multitask.posterior import OccasionEffects, TaskPosterior
from leapnet._multitask.reader import Labels, Reader
from leapnet._multitask.readout import Readout, Scales
from leapnet._multitask.rows import TaskRows
from leapnet._multitask.scaling import TaskScaling
from leapnet._typing import Floats

_LABELS = ("role", "values", "column")


@dataclass(frozen=True, eq=False)
class TaskFit:
    """The shared parameters at their estimate, and every task's posterior under them.

    Attributes
    ----------
    mean_covariance : (weights, weights) float
        Of the estimate of the tasks' mean weights.
    figures : dict
        What the search reports, by the name of the estimator's attribute.
    """

    reader: Reader
    posterior: TaskPosterior
    mean_covariance: Floats
    figures: dict[str, Any]

    @cached_property
    def population(self) -> Readout:
        """The population's weights in the user's units."""
        return Readout.of_population(self.posterior, self.reader.scales)

    @property
    def log_marginal_likelihood(self) -> float:
        """That of all rows so far, in the target's units."""
        n_rows = self.posterior.model.rows.counts.sum()
        return float(
            self.posterior.log_likelihood - n_rows * np.log(self.reader.scales.target_scale)
        )

    def fitted_attributes(self) -> dict[str, Any]:
        """Return the estimator's public attributes."""
        reader, posterior, population = self.reader, self.posterior, self.population
        tasks = population.select(np.arange(len(reader.tasks.values)))
        scale = reader.scales.target_scale * posterior.model.scaling.target_scale[-1]
        variance = posterior.shared.noise + posterior.shared.occasion_sd**2
        attributes = {
            "tasks_": reader.tasks.values,
            "task_coef_": tasks.means(),
            "task_coef_sd_": tasks.sds(),
            "prior_mean_": population.means()[0],
            "prior_cov_": population.covariance(),
            "components_": population.canonical.components.T,
            "unit_bias_": population.canonical.biases,
            "noise_sd_": float(scale * np.sqrt(variance)),
            "rho_": float(posterior.shared.occasion_sd**2 / variance),
            "log_marginal_likelihood_": self.log_marginal_likelihood,
        }
        if not posterior.model.form.tanh:
            line = population.select(per_input=True).means()[0]
            attributes |= {"intercept_": float(line[0]), "coef_": line[1:]}
        if reader.occasions is not None and posterior.occasions is not None:
            attributes["occasions_"] = reader.occasions.values
            attributes["occasion_effects_"] = scale * posterior.occasions.mean[:-1]
        return attributes | self.figures | reader.encoding.fitted_attributes()

    def record(self) -> Record:
        """Return what :meth:`from_record` needs."""
        reader, posterior, model = self.reader, self.posterior, self.posterior.model
        return {
            "encoding": {
                "inputs": reader.encoding.record(),
                "scales": pick(
                    reader.scales, "input_center", "input_scale", "target_center", "target_scale"
                ),
                "tasks": pick(reader.tasks, *_LABELS),
                "occasions": reader.occasions and pick(reader.occasions, *_LABELS),
            },
            "data": pick(model.rows, "values", "starts", "compressed", "occasion"),
            "model": {
                "form": pick(model.form, "tanh", "intercept", "standardize", "whiten"),
                "scaling": pick(model.scaling, "center", "target_scale", "whitener"),
                "basis": model.basis,
            },
            "fit": {
                "kind": "tasks",
                "method": "empirical_bayes",
                "shared": pick(posterior.shared, "units", "prior", "noise", "occasion_sd"),
                "occasions": posterior.occasions
                and pick(posterior.occasions, "mean", "cov", "sensitivity"),
                **pick(posterior, "mean", "cov", "log_likelihood"),
                **pick(self, "mean_covariance", "figures"),
            },
        }

    @classmethod
    def from_record(cls, record: Record) -> Self:
        """Return a stored fit."""
        encoding, model, fit = record["encoding"], record["model"], record["fit"]
        reader = Reader(
            Encoding(**encoding["inputs"]),
            Scales(**encoding["scales"]),
            Labels(**encoding["tasks"]),
            encoding["occasions"] and Labels(**encoding["occasions"]),
        )
        rows, scaling = TaskRows(**record["data"]), TaskScaling(**model["scaling"])
        posterior = TaskPosterior(
            MultitaskModel(Form(**model["form"]), rows, scaling, model["basis"]),
            Shared(**fit["shared"]),
            fit["mean"],
            fit["cov"],
            fit["occasions"] and OccasionEffects(**fit["occasions"]),
            fit["log_likelihood"],
        )
        return cls(reader, posterior, fit["mean_covariance"], fit["figures"])
