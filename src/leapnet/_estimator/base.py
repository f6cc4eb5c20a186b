"""What all estimators share: their last fit, and saving it."""

import os
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from leapnet._contracts import estimator_record
from leapnet._io.archive import Content, write_archive
from leapnet._options import check_random_state, is_auto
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

    _published: tuple[str, ...] = ()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted estimator to one file, which ``leapnet.load`` reads back.

        The file holds plain arrays and JSON, and for a model that can be extended also its
        training data. An existing file is replaced only once the new one is whole.

        Parameters
        ----------
        path : str or path
            The file's name, used as given.
        """
        check_is_fitted(self)
        path = Path(path).expanduser()
        options = self.get_params(deep=False)
        durable, resume = self._content()
        durable = estimator_record(type(self), options) | durable
        durable["attributes"] = {
            name: value
            for name, value in vars(self).items()
            if not (name.startswith("_") or name in options or name in self._published)
        }
        try:
            write_archive(path, "estimator", Content(durable, resume))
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

    def _content(self) -> Content:
        """Return the fit's part of a file."""
        raise NotImplementedError

    def _restore(self, content: Content) -> Self:
        """Adopt the fit in a file."""
        raise NotImplementedError

    def _publish(self, attributes: dict[str, Any]) -> None:
        """Replace the public attributes of the last fit."""
        for name in self._published:
            self.__dict__.pop(name, None)
        self.__dict__.update(attributes, _published=tuple(attributes))

    def _threads(self) -> int:
        return resolve_threads(self.n_threads)
