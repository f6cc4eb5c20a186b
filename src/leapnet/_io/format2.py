"""Reading format 2, whose durable part lacks some keys of format 3.

Every value here describes that release, and so must never follow the library.
"""

from leapnet._io import format2_survival
from leapnet._io.tree import Record

_CHAINS = {"partial": False, "sweep_seconds": 0.0, "verdict": None, "n_thinned_from": None}
_TARGETS = {"likelihood": "gaussian", "noise": "constant", "offset": False}
_NETWORK = {"has_direct_path": False, "contrasts": ()}


def migrate(durable: Record) -> Record:
    """Return the durable part, or the entries of it that are given, in format 3."""
    durable = {key: value for key, value in durable.items() if key != "row_names"}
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
    return durable
