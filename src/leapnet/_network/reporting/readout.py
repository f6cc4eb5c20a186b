"""A network's draws by name, in the user's units."""

from dataclasses import dataclass

import numpy as np

from leapnet._families.numeric import Counts, StudentNoise
from leapnet._model.parameters import Axes, Parameters
from leapnet._network.model import NetworkModel, row_blocks
from leapnet._network.reading.inputs import InputMap
from leapnet._network.reading.targets import TargetEncoding
from leapnet._results.draws import Draws
from leapnet._typing import Floats

# Noise that varies is summarised over at most so many training rows.
_NOISE_ROWS = 128


@dataclass(frozen=True, eq=False)
class NetworkReadout:
    """Names the weights, precisions, noise and relevance of a network.

    Weights act on the encoded inputs in their own units, and give real targets in theirs and
    two-class targets as log odds and counts as log means. Precisions stay on the scale on which
    the prior is stated. ``input_sd`` is the spread of the inputs as the network sees them.

    Noise that varies is averaged over training rows. Without those, ``noise_gains`` has a row for
    each stored draw: the sum of its weights, to find it by, and each target's mean squared scale.
    """

    model: NetworkModel
    input_map: InputMap
    targets: TargetEncoding
    input_sd: Floats
    noise_gains: Floats | None = None

    @property
    def parameters(self) -> Parameters:
        """The unknowns."""
        return self.model.parameters

    @property
    def weight_names(self) -> list[str]:
        """The names of the blocks of weights and biases, from the inputs on."""
        names = [block.name for block in self.parameters.blocks]
        return [name for name in names if name not in ("noise_biases", "constants")]

    @property
    def noise_names(self) -> list[str]:
        """The quantities that describe each numeric target's spread about its mean."""
        is_real, has_shape = bool(self.model.n_real), bool(self.model.outputs.n_constants)
        return ["noise_sd"] * is_real + ["df" if is_real else "dispersion"] * has_shape

    @property
    def names(self) -> list[str]:
        """The quantities on offer."""
        noise = self.noise_names + ["noise_covariance"] * self.parameters.noise.full
        return [*self.weight_names, *self.parameters.named_precisions, *noise, "relevance"]

    def read(self, name: str, draws: Draws) -> Floats:
        """Return one quantity, with shape (chain, draw, ...)."""
        if name in self.parameters.named_precisions:
            return self.parameters.named_precisions[name].take(draws.precisions)
        if name == "relevance":
            return self._relevance(draws.weights)
        if name in self.noise_names:
            return self.targets.shaped(self._spread(name, draws))
        if name == "noise_covariance":
            return np.linalg.inv(draws.noise) * np.outer(self.targets.scale, self.targets.scale)
        return self._weights(name, draws.weights)

    def dims(self, name: str) -> Axes:
        """Return the name and the labels of each axis after the first two."""
        real_names = self.targets.real_names
        if name == "relevance":
            return {"input": self.input_map.encoding.names}
        if name in self.noise_names:
            return {} if self.targets.is_flat else {"target": real_names}
        if name == "noise_covariance":
            return {"target": real_names, "other_target": real_names}
        return self.parameters.axes(name)

    def _relevance(self, weights: Floats) -> Floats:
        blocks = ["input_weights"] + ["direct_weights"] * self.model.has_direct_path
        parts = [self.parameters[name].take(weights) for name in blocks]
        squares = sum(np.einsum("...j,...j->...", part, part) / part.shape[-1] for part in parts)
        pooled = self.input_map.pooled
        return np.sqrt(pooled(np.asarray(squares)) * pooled(self.input_sd**2))

    def _spread(self, name: str, draws: Draws) -> Floats:
        family = self.model.outputs.numeric
        if isinstance(family, Counts):
            return 1 / family.size(draws.weights)
        if isinstance(family, StudentNoise) and name == "df":
            return family.freedom(draws.weights)
        variances = draws._noise_variances()
        if isinstance(family, StudentNoise) and family.varies:
            variances = variances * self._gains(family, draws)
        return np.sqrt(variances) * self.targets.scale

    def gains_of(self, draws: Draws) -> Floats | None:
        """Return the ``noise_gains`` of these draws, or None if the noise is constant."""
        if not (isinstance(family := self.model.outputs.numeric, StudentNoise) and family.varies):
            return None
        sums = draws.weights.sum(axis=-1, keepdims=True)
        table = np.concatenate([sums, self._gains(family, draws)], axis=-1)
        return np.unique(np.concatenate(table), axis=0)

    def _gains(self, family: StudentNoise, draws: Draws) -> Floats:
        if (table := self.noise_gains) is not None:
            borders = (table[1:, 0] + table[:-1, 0]) / 2  # sums round differently on other CPUs
            return table[np.searchsorted(borders, draws.weights.sum(axis=-1)), 1:]
        gains = np.empty((*draws.values.shape[:2], family.n_targets))
        inputs = self.model.inputs[:: -(-len(self.model.inputs) // _NOISE_ROWS)]
        for own, weights in zip(gains, draws.weights, strict=True):
            for some in row_blocks(len(own), len(inputs) * self.model.layout.width):
                scales = family.scales(self.model.forward(weights[some], inputs))
                own[some] = np.mean(scales**2, axis=1)
        return gains

    def _weights(self, name: str, weights: Floats) -> Floats:
        input_map, is_linear = self.input_map, not self.model.hidden
        encoding = input_map.encoding
        per_unit = np.where(encoding.constant & encoding.standardize, 0, 1 / encoding.scale)

        def from_inputs(block: str) -> Floats:
            return input_map.coefficients(self.parameters[block].take(weights)) * per_unit[:, None]

        if name in ("input_weights", "direct_weights") or (name == "noise_weights" and is_linear):
            values = from_inputs(name)
        else:
            values = np.array(self.parameters[name].take(weights))
        if name == self.weight_names[1]:
            values -= input_map.center @ from_inputs("input_weights")
        if name == "output_biases" and self.model.has_direct_path:
            values -= input_map.center @ from_inputs("direct_weights")
        last = "input_weights" if is_linear else "output_weights"
        if name not in (last, "direct_weights", "output_biases"):
            return values
        n_numbers = len(self.targets.scale)
        values[..., :n_numbers] *= self.targets.scale
        if name == "output_biases":
            values[..., :n_numbers] += self.targets.center
        for family, own in self.model.outputs:
            values[..., own] *= family.unit
            # In a linear model a shift that changes nothing would swamp the coefficients' sds.
            if family.has_free_shift and is_linear:
                values[..., own] -= values[..., own].mean(axis=-1, keepdims=True)
        return values
