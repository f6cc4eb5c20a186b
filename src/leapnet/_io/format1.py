"""Reading format 1, whose files were the attributes of that release's classes.

The tree is first rewritten in format 2's notation, with those classes as plain dicts, and then
rearranged into format 2's durable part. Its plans and chain states are of sampler revision 1, and
are left behind. Every table here describes that release, and so must never follow the library.
"""

from typing import Any

import numpy as np

from leapnet._io.tree import Record

_ESTIMATORS = {
    "SurvivalNetwork": "SurvivalNetwork",
    "MultitaskRegressor": "MultitaskRegressor",
    "network_regressor": "NetworkRegressor",
    "network_classifier": "NetworkClassifier",
    "hybrid_network": "HybridNetwork",
}
_OPTION_OBJECTS = {
    *("gamma", "weight_prior", "network_prior", "survival_prior"),
    *("hmc", "nuts", "random_walk", "gibbs", "interweave", "anneal", "during", "repeat"),
    *("split_hmc", "collapsed"),
}
_PRIOR_DEFAULTS = {
    "coef": "ridge",
    "coef_precision": {"shape": 1.0, "rate": 0.01},
    "smoothness": {"shape": 1.0, "rate": 0.01},
    "width": 4.0,
    "level_mean": None,
    "level_sd": 2.0,
    "input_weights": "x1:1:2",
    "hidden_biases": "0.5:1",
    "hidden_weights": "x1:1",
    "output_weights": "x1:1",
    "output_biases": 10.0,
    "noise": "0.02:0.5",
    "full_noise": False,
}
_STATISTICS = (
    *("log_likelihood", "acceptance", "moved", "step_size"),
    *("n_gradients", "diverging", "energy"),
)
# The fitted attributes that format 2 keeps as they are, and those that it works out on loading.
_FIGURES = (
    *("converged_", "n_iter_", "log_likelihood_", "log_evidence_"),
    *("elbo_", "effective_parameters_", "weights_", "weight_decay_"),
    *("decay_path_", "pruning_path_", "loss_curve_", "n_hidden_"),
    *("validation_scores_", "start_log_likelihoods_"),
)
_DERIVED = (
    *("posterior_", "n_features_in_", "feature_names_in_", "input_names_"),
    *("edges_", "log_evidence_se_", "tasks_", "task_coef_"),
    *("task_coef_sd_", "prior_mean_", "prior_cov_", "components_"),
    *("unit_bias_", "coef_", "intercept_", "noise_sd_"),
    *("rho_", "occasions_", "occasion_effects_", "log_marginal_likelihood_"),
)


def retagged(tree: Any) -> Any:
    """Return a format 1 tree in format 2's notation."""
    if isinstance(tree, list):
        return [retagged(item) for item in tree]
    if not isinstance(tree, dict):
        return tree
    ((tag, body),) = tree.items()
    if tag != "record":
        return {f"${tag}": retagged(body)}
    fields = {name: retagged(node) for name, node in body["fields"].items()}
    if body["class"] in _OPTION_OBJECTS:
        return {"$object": [body["class"], fields]}
    if body["class"] in _ESTIMATORS:
        state = [[name, retagged(node)] for name, node in body["state"].items()]
        return {"class": _ESTIMATORS[body["class"]], "options": fields, "state": {"$dict": state}}
    return fields


def migrate(kind: str, value: Record) -> Record:
    """Return the durable part for the decoded tree of a file of this kind."""
    if kind == "checkpoint_state":
        position = value["position"]
        return {
            "sequence": value["sequence"],
            "checksum": value["checksum"],
            "finished": value["finished"],
            "n_draws": position["n_draws"],
            "n_gradients": position["n_gradients"],
        }
    if kind == "checkpoint_setup":
        run = value["run"]
        empty = {"draws": run["draws"], "n_gradients": 0, "partial": True}
        value = value["estimator"]
        value["state"] |= {"_run": run, "posterior_": empty}
    return _estimator(value)


def _estimator(estimator: Record) -> Record:
    name, state = estimator["class"], estimator["state"]
    if name == "MultitaskRegressor":
        problem = _multitask(state)
        estimator["options"]["mean"] = "units"
    else:
        problem = _survival(state) if name == "SurvivalNetwork" else _network(state)
        problem["fit"] = {"method": state["_fitted_method"]} | _fit(state, estimator["options"])
    known = {*_FIGURES, *_DERIVED}
    added = {key: state[key] for key in state if key not in known and not key.startswith("_")}
    return {"estimator": name, "options": estimator["options"], "attributes": added} | problem


def _survival(state: Record) -> Record:
    model = dict(state["_model"])
    if state["_fitted_method"] == "ml":
        model["prior"] = None
    return {
        "encoding": {"inputs": state["_encoding"]},
        "arguments": state["_arguments"],
        "data": {"inputs": model.pop("inputs"), **model.pop("outcome")},
        "model": model,
    }


def _network(state: Record) -> Record:
    model, readout = state["_model"], state["_readout"]
    prior = model["prior"]
    return {
        "encoding": {"inputs": readout["encoding"], "targets": readout["targets"]},
        "data": {
            "inputs": model["inputs"],
            "targets": np.hstack([model["real"], model["labels"]]),
            "weight": model["weight"],
        },
        "model": {
            "hidden": model["hidden"],
            "input_sd": readout["input_sd"],
            "group": prior["group"],
            "penalty": prior["structure"],
            "hyperprior": {name: prior[name] for name in ("shape", "mean", "parent")},
            "precisions": readout["precisions"],
            "noise": model["noise"],
        },
    }


def _multitask(state: Record) -> Record:
    reader, posterior = state["_reader"], dict(state["_posterior"])
    model = dict(posterior.pop("model"))
    return {
        "encoding": {"inputs": reader.pop("encoding"), **reader},
        "data": model.pop("rows"),
        "model": model,
        "fit": {
            "kind": "tasks",
            "method": "empirical_bayes",
            "figures": _figures(state),
            "mean_covariance": state["_mean_covariance"],
            **posterior,
        },
    }


def _fit(state: Record, options: Record) -> Record:
    if "_particles" in state:
        particles = state["_particles"]
        return {"kind": "particles", **particles, "draws": _draws(particles["draws"])}
    posterior = state.get("posterior_", {})
    if "_run" in state:
        return {
            "kind": "chains",
            "run": _run(state["_run"]),
            "n_draws": posterior["draws"]["values"].shape[1],
            "n_gradients": posterior["n_gradients"],
            "partial": posterior["partial"],
        }
    drawn: Record = {"n_gradients": 0}
    if posterior:
        drawn = {"draws": _draws(posterior["draws"]), "n_gradients": posterior["n_gradients"]}
    if "_convergence" in state:
        return {"kind": "draws", "thin": options["thin"], **drawn}
    if "_fit" in state:
        gaussian, problems = _survival_gaussian(state["_fit"])
    else:
        gaussian, problems = dict(state["_approximation"]), []
        del gaussian["point_estimate"]
    return {
        "kind": "gaussian" if posterior else "point",
        "gaussian": gaussian,
        "figures": _figures(state),
        "problems": problems,
        "entropy": state.get("_draw_entropy", state.get("_wald_entropy", 0)),
        **drawn,
    }


def _figures(state: Record) -> Record:
    return {name: state[name] for name in _FIGURES if name in state}


def _draws(draws: Record) -> Record:
    n_columns = draws["n_weights"] + draws["n_precisions"] + draws["n_targets"] ** 2
    return draws | {"statistics": list(_STATISTICS) if draws["values"].shape[2] > n_columns else []}


def _run(run: Record) -> Record:
    options, defaults = run["job"]["options"], []
    if hasattr(options.get("prior"), "get_params"):
        for name, part in options["prior"].get_params(deep=False).items():
            if (vars(part) if hasattr(part, "get_params") else part) == _PRIOR_DEFAULTS.get(name):
                defaults.append(f"prior.{name}")
    return {
        "options": options,
        "defaults": defaults,
        "entropy": run["entropy"],
        "seeded": run["seeded"],
        "draws": _draws(run["draws"]),
        "n_setup_gradients": run["plan"]["n_gradients"],
        "n_gradients": run["position"]["n_gradients"],
    }


def _survival_gaussian(fit: Record) -> tuple[Record, list[str]]:
    none, problems = np.zeros(0), []
    gaussian = {
        "mean": fit["mean"],
        "root": fit.get("root"),
        "precisions": fit["shape"] / fit["rate"] if "shape" in fit else none,
        "precision_shape": fit.get("shape", none),
        "noise": np.zeros((0, 0)),
        "noise_shape": none,
        "full_noise": False,
        "linearised": False,
    }
    if (covariance := fit.get("coef_covariance")) is not None:
        # Scaled to correlations first, so that one huge variance cannot swamp the others.
        sd = np.sqrt(np.maximum(covariance.diagonal(), 0))
        unit = np.where(sd > 0, sd, 1.0)
        values, vectors = np.linalg.eigh(covariance / unit / unit[:, None])
        root = (vectors * np.sqrt(np.maximum(values, 0))).T * sd
        gaussian["root"] = np.pad(root, ((0, 0), (0, len(fit["mean"]) - len(root))))
    if np.any(fit.get("drifting", False)):
        problems.append("The likelihood has no maximum: some coefficients are infinite.")
    elif not fit["converged"]:
        problems.append("The fit had not converged, so its results may be off.")
    return gaussian, problems
