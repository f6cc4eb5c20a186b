"""Reading format 2's survival models, which had a form with a formula and one without.

Every value here describes that release, and so must never follow the library.
"""

from collections import Counter
from typing import Any

import numpy as np

from leapnet._io.tree import Record
from leapnet._typing import Booleans

_KINDS = {"columns": "inputs", "group": "groups"}


def migrate(durable: Record) -> Record:
    """Return the model's own entries in format 3."""
    stored, data, model = durable["encoding"], dict(durable["data"]), dict(durable["model"])
    design = _design(stored["design"]) if "design" in stored else _plain(stored["inputs"])
    linear, span = design["linear"], model.get("span")
    kept = np.arange(len(linear["names"]))
    if span is not None:
        kept = span["kept"][span["kept"] < len(kept)]
        span = span | {"contrasts": [], "stored_directions": None}
    if "terms" in model:
        terms = model["terms"]
        model |= {"time_basis": terms["waves"], "n_strata": terms["n_strata"]}
        priors = _term_priors(terms)
    else:
        none = np.empty((len(data["inputs"]), 0))
        data["rows"] = {"varying": none, "offset": None, "stratum": None, "slopes": none}
        data["rows"]["groups"] = none.astype(np.intp)
        model["time_basis"] = np.zeros((0, len(model["edges"]) - 1))
        priors = _plain_priors(model["prior"], ~linear["constant"][kept])
    return {
        "encoding": design | {"n_gaps": {c: n for c, (n, _) in durable.get("imputed", {}).items()}},
        "data": data,
        "model": model
        | {"terms": priors, "span": span, "stored_follow_up": None, "cox": None, "adjustments": []},
        "digest": None,
    }


def _plain(encoding: Record) -> Record:
    """Return the design of every column. The standardising moves from the encoding to it."""
    variables, terms, names, start = [], [], [], 0
    for k, (column, levels) in enumerate(zip(encoding["columns"], encoding["levels"], strict=True)):
        own = [column] if levels is None else [f"{column}={x}" for x in levels[1:] or levels]
        place = slice(start, start := start + len(own))
        names += [(name, column) for name in own]
        variables.append((column, False, levels, place))
        terms.append((column, place, (column,), False, (k,), (False,), ()))
    counts = Counter(name for name, _ in names)
    labels = [
        f"`{c}`{name[len(c) :]}" if counts[name] > 1 and "=" in c else name for name, c in names
    ]
    raw = {"standardize": False, "center": np.zeros(start), "scale": np.ones(start)}
    return {
        "columns": encoding["columns"],
        "array_width": None if encoding["is_named"] else len(variables),
        "has_text_names": encoding["has_text_names"],
        "encoding": encoding | raw,
        "variables": variables,
        "linear": {"terms": terms, "names": tuple(labels)}
        | {name: encoding[name] for name in ("center", "scale", "constant", "aliased")},
        "terms": [],
    }


def _design(design: Record) -> Record:
    linear = [
        (*(term[key] for key in ("label", "columns", "variables", "is_ridge")), *coding)
        for term, product in zip(design["linear"], design["products"], strict=True)
        for coding in [(product["factors"], product["is_full"], product["margins"])]
    ]
    terms, slopes = [], {smooth.start: own for _, smooth, own in design["trends"]}
    for term, maker in zip(design["bases"], design["basis_makers"], strict=True):
        own = {"features": maker["features"], **(maker["layer"] or {})}
        if term["kind"] == "s":
            own = {"feature": maker["features"][0], "slopes": slopes[term["columns"].start]}
        terms.append({key: term[key] for key in ("kind", "label", "variables")} | own)
    for term, maker in zip(design["varying"], design["varying_makers"], strict=True):
        named = {key: term[key] for key in ("label", "variables")}
        terms.append({"kind": "tv", "features": maker["features"]} | named)
    for term in design["groups"]:
        variables = (term["column"], *filter(None, [term["slope"]]))
        terms.append({"kind": "|", "variables": variables, "origin": 0.0} | term)
    for column, is_log in design["offsets"]:
        label = f"offset(log({column}))" if is_log else f"offset({column})"
        own = {"label": label, "variables": (column,), "is_log": is_log, "is_duration": None}
        terms.append({"kind": "offset"} | own)
    if strata := design["stratification"]:
        own = {"label": f"strata({', '.join(strata['columns'])})", "variables": strata["columns"]}
        terms.append({"kind": "strata", "levels": strata["levels"], "cells": strata["cells"]} | own)
    keys = ("column", "is_log", "levels", "place")
    return {
        key: design[key] for key in ("columns", "array_width", "has_text_names", "encoding")
    } | {
        "variables": [tuple(variable[key] for key in keys) for variable in design["variables"]],
        "linear": {"terms": linear}
        | {name: design[name] for name in ("names", "center", "scale", "constant", "aliased")},
        "terms": terms,
    }


def _term_priors(terms: Record) -> Record:
    # The first u that moves a column is its own term's, since interactions come later.
    moves = terms["basis"] != 0
    first = moves.argmax(axis=1) if moves.size else np.zeros(len(moves), np.intp)
    nodes = np.where(moves.any(axis=1), np.append(terms["owner"], 0)[first], 0)
    blocks = [
        (e["name"], _KINDS.get(e["kind"], e["kind"]), e["size"], e["shape"], e["rate"])
        for e in terms["effects"]
    ]
    return {key: terms[key] for key in ("basis", "mean", "owner")} | {
        "nodes": nodes,
        "blocks": blocks,
    }


def _plain_priors(prior: Any, varies: Booleans) -> Record:
    """Each standardised column had a weight of its own, a category's indicators too."""
    is_ard, size = prior is not None and prior.coef == "ard", len(varies)
    gamma = (1.0, 1.0) if prior is None else (prior.coef_precision.shape, prior.coef_precision.rate)
    nodes = np.arange(size) * is_ard
    block = ("coef_precision", "ard" if is_ard else "linear", 0, *map(float, gamma))
    return {
        "basis": np.eye(size)[:, varies].copy(),
        "mean": np.zeros(size),
        "owner": nodes[varies],
        "nodes": nodes,
        "blocks": [block] * (size if is_ard else 1),
    }
