"""The training rows in files: their record, what tells them from others, and what they reveal."""

from dataclasses import replace

import numpy as np

from leapnet._additive.design import Design
from leapnet._additive.model import AdditiveModel
from leapnet._additive.priors import TermPriors
from leapnet._additive.rows import Rows
from leapnet._additive.span import Span
from leapnet._data.moments import FEWEST_POINTS, center_and_scale
from leapnet._io.tree import Record, pick
from leapnet._typing import Floats, Integers

# The effect of a group, a stratum or a cell with fewer rows or persons tells of single ones.
_FEW_ROWS = 5
_MOST_LEVERAGE = 0.45  # A level of two persons gives each about a half.


def rows_record(model: AdditiveModel) -> Record:
    """Return the rows' part of a problem's ``data``."""
    rows = pick(model.rows, "varying", "offset", "stratum", "groups", "slopes")
    return {"inputs": model.all_inputs, "rows": rows}


def terms_record(model: AdditiveModel) -> Record:
    """Return the terms' part of a problem's ``model``."""
    sizes = pick(model, "time_basis", "n_strata", "n_hidden", "excluded")
    return sizes | {"terms": model.terms.record(), "span": model.span and model.span.record()}


def restored(record: Record) -> tuple[Design, Record, Record]:
    """Return a stored problem's design, its model's arguments, and the rest of its ``data``."""
    design, data = Design.from_record(record["encoding"]), dict(record["data"])
    rows, options = Rows(data.pop("inputs"), **data.pop("rows")), dict(record["model"])
    options |= {"terms": TermPriors.from_record(options["terms"]), "input_names": design.names}
    if options["span"]:
        span = options["span"] = Span.from_record(rows.inputs, options["span"])
        rows = replace(rows, inputs=span.narrow(rows.inputs))
        options["input_names"] = span.names(design.names)
    return design, options | {"rows": rows}, data


def identity(design: Design, data: Record, weight: Floats | None = None) -> Record:
    """Return a problem's identity, given its ``data``. A ``weight`` standardises it anew."""
    linear, groups = design.linear, design.groups
    inputs, center, scale = data["inputs"][:, : len(linear.names)], linear.center, linear.scale
    if weight is not None:
        shift, spread, _ = center_and_scale(inputs, weight)
        inputs, center, scale = (inputs - shift) / spread, center + scale * shift, scale * spread
    rows = {name: data["rows"][name] for name in ("offset", "stratum", "groups")}
    # In their own units, since versions differ in where a slope pivots.
    rows["slopes"] = data["rows"]["slopes"] * [term.scale for term in groups]
    rows["slopes"] += [term.origin for term in groups]
    labels = [design.strata, *(term.levels.tolist() for term in groups)]
    return {
        "encoding": [linear.names, design.references, center, scale, labels],
        "data": data | {"inputs": inputs, "rows": rows},
    }


def is_personal(model: AdditiveModel, person: Integers | None = None) -> bool:
    """Tell whether a fit tells of single persons, who by default have one row each."""
    rows = model.rows
    person = np.arange(len(rows)) if person is None else person
    for codes in [*rows.groups.T, *([] if rows.stratum is None else [rows.stratum])]:
        members = np.unique(codes * (person.max() + 1) + person) // (person.max() + 1)
        if np.bincount(members).min() < _FEW_ROWS:
            return True
    firsts = np.unique(person, return_index=True)[1]
    n_totals = max(model.n_cells, model.n_linear, FEWEST_POINTS)
    if model.span is not None or _FEW_ROWS * n_totals > len(firsts):
        return True
    # Whoever has a level alone is told by its column's mean, and has a leverage of one.
    inputs = rows.inputs[firsts, : model.n_linear]
    inputs -= inputs.mean(axis=0)
    leverages = np.sum(inputs @ np.linalg.pinv(inputs.T @ inputs, 1e-10) * inputs, axis=1)
    return bool(leverages.max() > _MOST_LEVERAGE)
