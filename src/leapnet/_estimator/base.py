"""What all estimators share: their last fit, and saving it."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from leapnet._contracts import estimator_record
from leapnet._io.archive import Content, write_archive
from leapnet._options import check_count, check_random_state, is_auto
from leapnet._threads import resolve_threads


class Estimator(BaseEstimator):
    """The base of every estimator.

    Fitting builds an immutable fit and only then adopts it, so a failure changes nothing.
    """

    n_threads: int | None
    random_state: Any
    progress: bool | str
    missing: str
    unseen: str
    trust: str | Sequence[str] | None

    _published: tuple[str, ...] = ()

    def save(
        self, path: str | os.PathLike[str], *, data: bool = False, n_draws: int | None = None
    ) -> None:
        """Write the fitted estimator to one file, which ``leapnet.load`` reads back.

        The file holds plain arrays and JSON: what predictions, summaries and plots need, and by
        default no training row. An existing file is replaced only once the new one is whole.

        Parameters
        ----------
        path : str or path
            The file's name, used as given.
        data : bool
            Also store the training rows, which ``extend``, ``partial_fit``, LOO and model checks
            need. Only its owner can read such a file.
        n_draws : int, optional
            Keep at most so many draws of each chain, evenly spaced.

        Notes
        -----
        Without ``data``, the file keeps the names of columns, their means and spreads, means of
        bins of about five rows or more, and the labels of categories, strata, groups and tasks. A
        row with a large weight can fill a bin alone. A survival model also keeps its baselines, its
        intervals' edges and totals, and the last time. With hundreds of strata it leaves the
        baselines out, so that curves need ``data=True``. A network keeps its inputs' rank
        correlations, and a multitask model each task's posterior and size.

        Such a file is still private to its owner (mode 600) if its estimates tell of single rows:

        - A group, stratum or task has under 5 subjects or rows, or a task too few rows for its
          inputs.
        - A network has about as many inputs as rows, or a level that one row alone has.
        - A survival model has under 50 subjects, or under 5 for each input or interval.
        - One or two subjects decide a survival coefficient, as those of a rare level do.
        - A multitask model has occasions.

        Under ``standardize`` or ``whiten``, a multitask model with a task of one row needs
        ``data=True``. A symbolic link is followed, and other hard links keep the old content. A
        thinned model keeps the verdict on its whole run.
        """
        check_is_fitted(self)
        if not isinstance(data, bool | np.bool_):
            raise ValueError(f"data must be True or False, not {data!r}.")
        if n_draws is not None:
            check_count("n_draws, unless None,", n_draws)
        path = Path(path).expanduser()
        options = self.get_params(deep=False)
        if n_draws is not None and "checkpoint" in options:
            options["checkpoint"] = None  # A thinned run is not the folder's any more.
        (durable, resume), is_private = self._content(bool(data), n_draws)
        durable = estimator_record(type(self), options) | durable
        durable["attributes"] = {
            name: value
            for name, value in vars(self).items()
            if not (name.startswith("_") or name in options or name in self._published)
        }
        try:
            write_archive(path, "estimator", Content(durable, resume), private=is_private)
        except OSError as error:
            raise OSError(
                error.errno, f"Cannot save to {path}: {error.strerror}. Nothing was changed."
            ) from error

    def _check_options(self) -> None:
        """Refuse bad options. Subclasses extend this; the input layer checks its own two."""
        resolve_threads(self.n_threads)
        check_random_state(self.random_state)
        if not isinstance(self.progress, bool | np.bool_) and not is_auto(self.progress):
            raise ValueError(f"progress must be 'auto', True or False, not {self.progress!r}.")

    def _content(self, data: bool, n_draws: int | None) -> tuple[Content, bool]:
        """Return the fit's part of a file, and whether that tells of single rows."""
        raise NotImplementedError

    def _restore(self, content: Content) -> Self:
        """Adopt the fit in a file."""
        raise NotImplementedError

    def _publish(self, attributes: dict[str, Any]) -> None:
        """Replace the public attributes of the last fit."""
        for name in self._published:
            self.__dict__.pop(name, None)
        self.__dict__.update(attributes, _published=tuple(attributes))

    @property
    def _trusted(self) -> tuple[str, ...]:
        """The names in ``trust``."""
        names = [self.trust] if isinstance(self.trust, str) else self.trust
        if names is not None and not (
            np.iterable(names) and all(isinstance(name, str) for name in names)
        ):
            raise TypeError(f"trust must be a column's name or a list of names, not {names!r}.")
        return () if names is None else tuple(map(str, names))

    def _threads(self) -> int:
        return resolve_threads(self.n_threads)
