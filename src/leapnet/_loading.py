"""Opening saved models and checkpoints."""

import os
from pathlib import Path
from typing import Any

from leapnet._io.archive import Content, read_archive, refusing_damage
from leapnet._multitask.estimator import MultitaskRegressor
from leapnet._network.classifier import NetworkClassifier
from leapnet._network.hybrid import HybridNetwork
from leapnet._network.regressor import NetworkRegressor
from leapnet._regression.estimator import Regression
from leapnet._runs.checkpoint import only_run, read_run, read_setup
from leapnet._runs.fit import ChainFit
from leapnet._survival.estimator import SurvivalNetwork

_ESTIMATORS = {
    cls.__name__: cls
    for cls in (
        SurvivalNetwork,
        NetworkRegressor,
        NetworkClassifier,
        HybridNetwork,
        MultitaskRegressor,
        Regression,
    )
}


def load(path: str | os.PathLike[str]) -> Any:
    """Open a saved estimator, or the draws so far in a checkpoint folder.

    Loading checks every checksum and never runs code from the file.

    Parameters
    ----------
    path : str or path
        A file written by ``save``, or a folder given as ``checkpoint``, which another process may
        still be writing. If the folder holds several runs, give the subfolder of one.

    Returns
    -------
    estimator
        Fitted, and ready for ``predict``, ``summary`` and ``extend``.

    Raises
    ------
    ValueError
        If the file is truncated, altered, not leapnet's, or in a later version of the format.
    """
    path = Path(path).expanduser()
    if not path.is_dir():
        content = read_archive(path, "estimator")
        with refusing_damage(path):
            return _unfitted(content)._restore(content)
    folder = only_run(path)
    setup = read_setup(folder)
    with refusing_damage(folder):
        estimator = _unfitted(setup)
        problem = estimator._problem_class.from_record(setup.durable)
    run, commit = read_run(folder, problem, setup)
    estimator.checkpoint = str(folder.parent)
    return estimator._adopt(
        ChainFit.of(problem, run, run.position.n_draws, partial=not commit.finished)
    )


def _unfitted(content: Content) -> Any:
    record = content.durable
    estimator = _ESTIMATORS[record["estimator"]](**record["options"])
    estimator.__dict__.update(record["attributes"])
    return estimator
