"""Loaders of the data files that ship with the package."""

from importlib import resources
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import Bunch

from leapnet._data.outcomes import survival_target

_SUPPORT = """\
Survival in days of 9,105 seriously ill adults in hospital, from the SUPPORT study (Knaus et al.
1995). Data obtained from http://hbiostat.org/data courtesy of the Vanderbilt University
Department of Biostatistics, by way of the SurvSet package. The rows are shuffled, gaps are filled
with medians, and 31 inputs are kept."""

_SLEEPSTUDY = """\
Mean reaction time in milliseconds of 18 subjects on each of 10 days of a sleep deprivation study
(Belenky et al. 2003), from the R package lme4."""


def load_support(n_rows: int | None = None, *, as_frame: bool = False) -> Bunch:
    """Load the SUPPORT study: survival in days of 9,105 patients, with 31 inputs.

    Parameters
    ----------
    n_rows : int, optional
        Keep only the first rows, which are a random sample.
    as_frame : bool, default False
        Return ``data`` as a pandas frame, and add ``frame`` with every column. Needs pandas.

    Returns
    -------
    Bunch
        ``data`` (rows, 31), ``target`` (a survival target), ``time``, ``event``,
        ``feature_names``, ``DESCR``, and ``columns``: a dict of all columns, which estimators
        accept as a frame.

    Notes
    -----
    Knaus et al. (1995). Data obtained from http://hbiostat.org/data courtesy of the Vanderbilt
    University Department of Biostatistics, by way of the SurvSet package.
    """
    if n_rows is not None and (not isinstance(n_rows, Integral) or not 1 <= n_rows <= 9105):
        raise ValueError(f"n_rows must be an integer from 1 to 9105, not {n_rows!r}.")
    columns = _read("support.csv", n_rows)
    time, event = columns["time"], columns["event"]
    inputs = [name for name in columns if name not in ("time", "event")]
    bunch = _bunch(columns, inputs, as_frame)
    bunch.update(target=survival_target(time, event), time=time, event=event == 1, DESCR=_SUPPORT)
    return bunch


def load_sleepstudy(*, as_frame: bool = False) -> Bunch:
    """Load the sleep deprivation study: reaction times of 18 subjects on 10 days.

    Parameters
    ----------
    as_frame : bool, default False
        Return ``data`` as a pandas frame, and add ``frame`` with every column. Needs pandas.

    Returns
    -------
    Bunch
        ``data`` (180, 1; the day), ``target`` (milliseconds), ``task`` (the subject),
        ``feature_names``, ``DESCR``, and ``columns``: a dict of all columns, which estimators
        accept as a frame.

    Notes
    -----
    Belenky et al. (2003), from the R package lme4.
    """
    columns = _read("sleepstudy.csv")
    columns["Subject"] = columns["Subject"].astype(np.int64)
    bunch = _bunch(columns, ["Days"], as_frame)
    bunch.update(target=columns["Reaction"], task=columns["Subject"], DESCR=_SLEEPSTUDY)
    return bunch


def _read(filename: str, n_rows: int | None = None) -> dict[str, NDArray[Any]]:
    with (resources.files("leapnet.datasets") / filename).open(encoding="utf-8") as file:
        names = file.readline().strip().split(",")
        values = np.loadtxt(file, delimiter=",", max_rows=n_rows, ndmin=2)
    return dict(zip(names, np.ascontiguousarray(values.T), strict=True))


def _bunch(columns: dict[str, NDArray[Any]], inputs: list[str], as_frame: bool) -> Bunch:
    bunch = Bunch(columns=columns, feature_names=inputs)
    if not as_frame:
        bunch.data = np.column_stack([columns[name] for name in inputs])
        return bunch
    try:
        import pandas
    except ImportError as error:
        raise ImportError("as_frame=True needs pandas: pip install pandas.") from error
    bunch.frame = pandas.DataFrame(columns)
    bunch.data = bunch.frame[inputs]
    return bunch
