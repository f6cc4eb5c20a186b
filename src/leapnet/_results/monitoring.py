"""What a model offers for judging its chains, and the Monte Carlo error of its predictions."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from leapnet._typing import Floats

# A few hundred draws of a chain pin its mean far more closely than the limits on the error need.
PREDICTED_DRAWS = 500


@dataclass(frozen=True)
class Predictions:
    """Draws of some predicted means.

    Attributes
    ----------
    means : (chain, draw, ...) float
    sd : (...) float
        Of what is predicted: the outcome's own noise is included.
    label : callable
        Words an index into ``sd``.
    """

    means: Floats
    sd: Floats
    label: Callable[[tuple[int, ...]], str]

    def errors(self) -> tuple[float, Floats]:
        """Return the standard errors of the means over all draws, in units of ``sd``.

        The first is the root mean square of the second. They come from the spread between chains,
        which sees modes that no chain leaves, or between their halves if drift makes that larger.
        """
        n_chains = len(self.means)
        found = []
        for n_parts in (1, 2) if n_chains > 1 else (4,):
            parts = np.array_split(self.means, n_parts, axis=1)
            means = np.concatenate([part.mean(axis=1) for part in parts])
            errors = means.std(axis=0, ddof=1) / np.sqrt(len(means))
            errors = np.divide(errors, self.sd, out=np.zeros_like(errors), where=self.sd != 0)
            found.append((float(np.sqrt(np.mean(errors**2))), errors))
        return max(found, key=lambda pair: pair[0])

    def first_half(self) -> "Predictions":
        """Return what a run half as long would have given."""
        return replace(self, means=self.means[:, : self.means.shape[1] // 2])


@dataclass(frozen=True)
class Monitored:
    """What some draws are judged by.

    Attributes
    ----------
    quantities : dict of (chain, draw, ...) float
        Those that must mix.
    label : callable
        Words one element of a quantity, from its name and index.
    predictions : callable
        Computes them, which only chains that have not converged and ``n_draws="auto"`` need.
    simplification : str
        The settings that make this model easier to sample.
    is_for_prediction : bool
        Whether stable predictions are all that users need, as when parameters have no meaning.
    subject : str
        What is said to be stable, and in units of what.
    reported : tuple of str
        The quantities in the summary. A run that chooses its length goes on until their R-hats
        are under the customary limit, and not only within chance of it.
    """

    quantities: Mapping[str, Floats]
    label: Callable[[str, tuple[int, ...]], str]
    predictions: Callable[[], Predictions]
    simplification: str
    is_for_prediction: bool = False
    subject: tuple[str, str] = ("predictions", "predictive sd")
    reported: tuple[str, ...] = ()
