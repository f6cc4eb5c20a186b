"""Reading format 2, whose durable part lacks some keys of format 3.

Every value here describes that release, and so must never follow the library.
"""

from leapnet._io import format2_survival
from leapnet._io.tree import Record

_CHAINS = {"partial": False, "sweep_seconds": 0.0, "verdict": None, "n_thinned_from": None}
_TARGETS = {"likelihood": "gaussian", "noise": "constant", "offset": False}
_NETWORK = {"has_direct_path": False, "contrasts": (), "tails": ()}
_MULTITASK: Record = {"contrasts": (), "n_shared": 0, "search_figures": {}, "was_personal": False}
_MULTITASK |= dict.fromkeys(["coordinates", "posteriors", "robust_covariance"])
# Without `intervals`, they take the shared parameters as known.
_TASKS: Record = {"has_grown": False}
_TASKS |= dict.fromkeys(["intervals", "robust_covariance", "least_squares", "nearest_line"])


def migrate(durable: Record) -> Record:
    """Return the durable part, or the entries of it that are given, in format 3."""
    durable = {key: value for key, value in durable.items() if key != "row_names"}
    if "fit" in durable:
        durable["fit"] = _with_draws(durable["fit"])
    if (fit := durable.get("fit", {})).get("kind") in ("chains", "draws"):
        states = fit.get("provisional")
        durable["fit"] = _CHAINS | fit | {"provisional": states is not None, "states": states}
        if fit["kind"] == "draws":
            durable["fit"]["run"] = {"draws": durable["fit"].pop("draws")}
    if durable.get("estimator") == "SurvivalNetwork":
        durable |= format2_survival.migrate(durable)
    elif durable.get("estimator") in ("NetworkRegressor", "NetworkClassifier", "HybridNetwork"):
        encoding = durable["encoding"]
        durable["encoding"] = encoding | {"targets": _TARGETS | encoding["targets"]}
        durable["model"] = _NETWORK | durable["model"]
    elif durable.get("estimator") == "MultitaskRegressor":
        durable["encoding"] = {"n_rows": None} | durable["encoding"]
        durable["model"] = _MULTITASK | durable["model"]
        if fit["kind"] == "tasks":
            durable["fit"] = _TASKS | fit
    return durable


def _with_draws(record: Record) -> Record:
    """Give the tables of draws in a fit, at any depth, the key that the first ones lacked."""
    if "n_targets" in record:
        return {"diagonal_noise": False} | record
    return {k: _with_draws(v) if isinstance(v, dict) else v for k, v in record.items()}
