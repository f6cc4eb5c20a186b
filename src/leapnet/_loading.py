"""Opening saved models and checkpoints."""

import os
from pathlib import Path
from typing import Any

from leapnet._estimator.base import Estimator
from leapnet._io.archive import UnreadableFileError, read_archive
from leapnet._runs.checkpoint import read_checkpoint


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
    if path.is_dir():
        folder, estimator, run, finished = read_checkpoint(path)
        estimator.checkpoint = str(folder.parent)
        estimator._set_run(run, run.position.n_draws, partial=not finished)
        return estimator
    estimator = read_archive(path, "estimator")
    if not isinstance(estimator, Estimator):
        raise UnreadableFileError(f"Cannot load {path}: it does not hold an estimator.")
    return estimator
