"""A network's draws by name, in the user's units."""

from dataclasses import dataclass

import numpy as np

from leapnet._data.features import Encoding
from leapnet._model.parameters import Axes, Parameters
from leapnet._network.targets import TargetEncoding
from leapnet._results.draws import Draws
from leapnet._typing import Floats


@dataclass(frozen=True, eq=False)
class NetworkReadout:
    """Names the weights, precisions, noise and relevance of a network.

    Weights act on the encoded inputs in their own units, and give real targets in theirs and
    two-class targets as log odds. Precisions stay on the scale on which the prior is stated.
    ``input_sd`` is the spread of the inputs as the network sees them.
    """

    parameters: Parameters
    encoding: Encoding
    targets: TargetEncoding
    input_sd: Floats

    @property
    def weight_names(self) -> list[str]:
        """The names of the blocks of weights and biases, from the inputs on."""
        return [block.name for block in self.parameters.blocks]

    @property
    def names(self) -> list[str]:
        """The quantities on offer."""
        noise = ["noise_sd"] * bool(self.targets.real_names)
        noise += ["noise_covariance"] * self.parameters.noise.full
        return [*self.weight_names, *self.parameters.named_precisions, *noise, "relevance"]

    def read(self, name: str, draws: Draws) -> Floats:
        """Return one quantity, with shape (chain, draw, ...)."""
        if name in self.parameters.named_precisions:
            return self.parameters.named_precisions[name].take(draws.precisions)
        if name == "relevance":
            outgoing = self.parameters["input_weights"].take(draws.weights)
            squares = np.einsum("...j,...j->...", outgoing, outgoing)
            return np.sqrt(squares / outgoing.shape[-1]) * self.input_sd
        if name == "noise_sd":
            return self.targets.shaped(np.sqrt(draws._noise_variances()) * self.targets.scale)
        if name == "noise_covariance":
            return np.linalg.inv(draws.noise) * np.outer(self.targets.scale, self.targets.scale)
        return self._weights(name, draws.weights)

    def dims(self, name: str) -> Axes:
        """Return the name and the labels of each axis after the first two."""
        real_names = self.targets.real_names
        if name == "relevance":
            return {"input": self.encoding.names}
        if name == "noise_sd":
            return {} if self.targets.is_flat else {"target": real_names}
        if name == "noise_covariance":
            return {"target": real_names, "other_target": real_names}
        return self.parameters.axes(name)

    def _weights(self, name: str, weights: Floats) -> Floats:
        names, encoding = self.weight_names, self.encoding
        values = np.array(self.parameters[name].take(weights))
        per_unit = np.where(encoding.constant & encoding.standardize, 0, 1 / encoding.scale)[
            :, None
        ]
        if name == names[0]:
            values *= per_unit
        if name == names[1]:
            values -= encoding.center @ (self.parameters[names[0]].take(weights) * per_unit)
        if name not in names[-2:]:
            return values
        n_real = len(self.targets.scale)
        values[..., :n_real] *= self.targets.scale
        if name == names[-1]:
            values[..., :n_real] += self.targets.center
        for family, own in self.targets.output_layer():
            values[..., own] *= family.unit
            # In a linear model a shift that changes nothing would swamp the coefficients' sds.
            if family.has_free_shift and len(names) == 2:
                values[..., own] -= values[..., own].mean(axis=-1, keepdims=True)
        return values
