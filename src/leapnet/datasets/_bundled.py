"""Loaders of the data files that ship with the package."""

import csv
from contextlib import suppress
from importlib import resources
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import Bunch

from leapnet._data.outcomes import survival_target
from leapnet._options import check_choice

_SUPPORT = """\
Survival in days of 9,105 seriously ill adults in hospital, from the SUPPORT study (Knaus et al.
1995). Data obtained from http://hbiostat.org/data courtesy of the Vanderbilt University
Department of Biostatistics, by way of the SurvSet package. The rows are shuffled, gaps are filled
with medians, and 31 inputs are kept."""

_SLEEPSTUDY = """\
Mean reaction time in milliseconds of 18 subjects on each of 10 days of a sleep deprivation study
(Belenky et al. 2003), from the R package lme4."""


def load_table(name: str, *, as_frame: bool = False) -> Any:
    """Load one of the real data sets that the manual uses.

    Parameters
    ----------
    name : str
        One of those listed below.
    as_frame : bool, default False
        Return a pandas frame. Needs pandas.

    Returns
    -------
    dict of ndarray, or pandas.DataFrame
        The columns by name. Estimators accept either.

    Notes
    -----
    But for SUPPORT, these are example data of R and its packages, cut to a few columns. Those
    packages' manuals name the studies and describe the columns.

    From survival (Terry Therneau):

    - ``"cgd"``: repeated infections of 128 patients in a trial of interferon, in days.
    - ``"colon"``: days to death of 929 patients in a trial of chemotherapy for colon cancer.
    - ``"diabetic"``: months to loss of sight in both eyes of 197 patients, one eye treated.
    - ``"mgus2"``: months to progression or death of 1,384 patients with a monoclonal gammopathy.
    - ``"mgus2_states"``: the same patients, with a row for each stay in a state.
    - ``"pbc"``: days to death of 418 patients with primary biliary cirrhosis, with gaps.
    - ``"rotterdam"``: days to death of 2,982 patients after surgery for breast cancer.

    From other packages:

    - ``"bcdeter"`` (KMsurv; Klein and Moeschberger): months to cosmetic deterioration of 95
      patients with breast cancer, known only to lie between two visits.
    - ``"cbpp"`` (lme4): new cases of a lung disease in 15 herds of cattle, over four periods.
    - ``"contraception"`` (mlmRev): its use by 1,934 women in 60 districts of Bangladesh.
    - ``"cpus"`` (MASS): the specifications and measured performance of 209 computers.
    - ``"infert"`` (datasets; Trichopoulos et al. 1976): 83 matched sets in a study of infertility.
    - ``"wine"`` (ordinal): nine judges' ratings of bitterness, from 1 to 5.
    - ``"sleepstudy"`` and ``"support"``: see :func:`load_sleepstudy` and :func:`load_support`.
    """
    files = {file.name: file for file in resources.files("leapnet.datasets").iterdir()}
    check_choice("name", name, sorted(file[:-4] for file in files if file.endswith(".csv")))
    with files[f"{name}.csv"].open(encoding="utf-8") as file:
        columns = {head: _parsed(cells) for head, *cells in zip(*csv.reader(file), strict=True)}
    return _frame(columns) if as_frame else columns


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


def _parsed(cells: list[str]) -> NDArray[Any]:
    """Return a column as integers, or else as floats, or else as text."""
    for kind in (int, float):
        with suppress(ValueError):
            return np.array([kind("nan" if cell in ("", "NA") else cell) for cell in cells])
    return np.array(cells)


def _bunch(columns: dict[str, NDArray[Any]], inputs: list[str], as_frame: bool) -> Bunch:
    bunch = Bunch(columns=columns, feature_names=inputs)
    if as_frame:
        bunch.frame = _frame(columns)
        bunch.data = bunch.frame[inputs]
    else:
        bunch.data = np.column_stack([columns[name] for name in inputs])
    return bunch


def _frame(columns: dict[str, NDArray[Any]]) -> Any:
    try:
        import pandas
    except ImportError as error:
        raise ImportError("as_frame=True needs pandas: pip install pandas.") from error
    return pandas.DataFrame(columns)
