"""Draws in ArviZ's layout. Neither ArviZ nor xarray is imported until it is needed."""

import importlib
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from leapnet._results.posterior import Posterior
from leapnet._typing import Floats
from leapnet._version import __version__

# ArviZ's name and type for each of the sampler's statistics. ArviZ 0.23 would take a statistic
# called log_likelihood for the pointwise one.
_STATISTICS: dict[str, tuple[str, type]] = {
    "log_likelihood": ("total_log_likelihood", float),
    "acceptance": ("acceptance_rate", float),
    "moved": ("moved", int),
    "n_gradients": ("n_steps", int),
    "diverging": ("diverging", bool),
}
# In bytes; netCDF takes 256.
_LONGEST_NAME = 240


def require(name: str) -> ModuleType:
    """Import ArviZ or xarray, or say how to get it."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ImportError(
            f"The export needs {name}, which is in the extra leapnet[arviz]. "
            "Run `pip install arviz`."
        ) from error


def make_groups(
    posterior: Posterior, pointwise: tuple[str, Floats] | None, log_scale: float
) -> dict[str, Any]:
    """Return ArviZ's groups as xarray Datasets.

    ``pointwise`` is what an observation is called, and the (chain, draw, observation)
    log-likelihood. ``log_scale`` is taken from the total, to put it in the user's units. The
    groups hold copies of the posterior's arrays, which are read-only.
    """
    xarray = require("xarray")
    attributes = {"inference_library": "leapnet", "inference_library_version": __version__}

    def dataset(variables: Mapping[str, tuple[Any, Mapping[str, Any]]]) -> Any:
        coords = {"chain": np.arange(posterior.n_chains), "draw": np.arange(posterior.n_draws)}
        axes = {dim: labels for _, dims in variables.values() for dim, labels in dims.items()}
        # Variables and dimensions share one set of names.
        names = _distinct([*coords, *axes, *variables], _netcdf_name)[len(coords) :]
        axis_names = dict(zip(axes, names, strict=False))
        coords |= {axis_names[dim]: coordinate(labels) for dim, labels in axes.items()}
        arrays = {
            new: (
                ("chain", "draw", *map(axis_names.get, dims)),
                values,
                {"long_name": _text(name)} if new != name else {},
            )
            for new, (name, (values, dims)) in zip(
                names[len(axes) :], variables.items(), strict=True
            )
        }
        return xarray.Dataset(arrays, coords, attributes)

    groups = {
        "posterior": dataset({n: (v.copy(), posterior.dims(n)) for n, v in posterior.items()})
    }
    statistics: dict[str, Any] = {}
    for name, values in posterior.statistics.items():
        new_name, dtype = _STATISTICS.get(name, (name, float))
        shift = log_scale if name == "log_likelihood" else 0.0
        statistics[new_name] = ((values - shift).astype(dtype), {})
    if statistics:
        groups["sample_stats"] = dataset(statistics)
    if pointwise is not None:
        dim, values = pointwise
        groups["log_likelihood"] = dataset({"y": (values, {dim: np.arange(values.shape[2])})})
    return groups


def predictive_groups(
    observed: Floats, replicates: Floats, is_discrete: bool, names: Sequence[str] | None = None
) -> dict[str, Any]:
    """Return the groups of ArviZ's predictive checks. With ``names``, targets are a last axis."""

    def dataset(values: Floats, leading: tuple[str, ...]) -> Any:
        coords: dict[str, Any] = dict(zip(leading, map(np.arange, values.shape), strict=False))
        coords |= {} if names is None else {"target": list(names)}
        values = values.astype(np.int64) if is_discrete else values  # ArviZ goes by the type.
        return require("xarray").Dataset({"y": (tuple(coords), values)}, coords)

    return {
        "observed_data": dataset(observed, ("row",)),
        "posterior_predictive": dataset(replicates, ("chain", "draw", "row")),
    }


def coordinate(labels: Iterable[Any]) -> Any:
    """Return labels as netCDF can hold and xarray can select them: distinct numbers or text."""
    labels = list(labels)
    if all(isinstance(label, int | float | np.number | np.bool_) for label in labels):
        numbers = np.asarray(labels)
        if numbers.dtype != object and len(set(labels)) == len(labels):
            return numbers
    return np.array(_distinct(labels, _text), dtype=str)


def _text(label: Any) -> str:
    return str(label).encode(errors="backslashreplace").decode().replace("\0", "\\x00")


def _netcdf_name(name: str) -> str:
    """Replace what HDF5 cannot store in a name; a slash would also start a DataTree's group."""
    text = (
        unicodedata.normalize("NFC", _text(name)).encode()[:_LONGEST_NAME].decode(errors="ignore")
    )
    return re.sub(r"[/\x00-\x1f\x7f]|^\.?$", "_", text)


def _distinct(labels: list[Any], spell: Callable[[Any], str]) -> list[str]:
    """Spell the labels, and number the repeats. A label that needs no change keeps its spelling."""
    spelled, taken = list(map(spell, labels)), set()
    for index in sorted(range(len(labels)), key=lambda k: spelled[k] != labels[k]):
        text, count = spelled[index], 1
        while spelled[index] in taken:
            count += 1
            spelled[index] = f"{text} ({count})"
        taken.add(spelled[index])
    return spelled


def as_datatree(groups: dict[str, Any]) -> Any:
    """Join the groups into an xarray DataTree."""
    return require("xarray").DataTree.from_dict(groups)


def as_arviz(groups: dict[str, Any]) -> Any:
    """Join the groups into what the installed ArviZ takes: 0.x rejects a DataTree."""
    arviz = require("arviz")
    if arviz.__version__.startswith("0."):
        return arviz.InferenceData(**groups)
    return as_datatree(groups)
