"""A network's draws by name, in the user's units."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from leapnet._data.features import Encoding
from leapnet._network.layout import Sizes, class_columns, layer_names, split_layers
from leapnet._network.targets import Targets
from leapnet._records import stored
from leapnet._results.draws import Draws
from leapnet._typing import Floats, Integers


@stored("network_readout")
@dataclass(frozen=True, eq=False)
class NetworkReadout:
    """Names the weights, precisions, noise and relevance of a network.

    Weights act on the encoded inputs in their own units, and give real targets in theirs and
    two-class targets as log odds. Precisions stay on the scale on which the prior is stated.

    Attributes
    ----------
    sizes : tuple of int
    encoding : Encoding
    targets : Targets
    input_sd : (inputs,) float
        The spread of the inputs as the network sees them.
    precisions : dict
        The indices of each named block of precisions.
    full_noise : bool
    """

    sizes: Sizes
    encoding: Encoding
    targets: Targets
    input_sd: Floats
    precisions: dict[str, Integers]
    full_noise: bool

    @property
    def weight_names(self) -> list[str]:
        """The names of the blocks of weights and biases, from the inputs on."""
        return [name for pair in layer_names(self.sizes) for name in pair]

    @property
    def names(self) -> list[str]:
        """The quantities on offer."""
        noise = ["noise_sd"] * bool(self.targets.real_names)
        noise += ["noise_covariance"] * self.full_noise
        return [*self.weight_names, *self.precisions, *noise, "relevance"]

    def read(self, name: str, draws: Draws) -> Floats:
        """Return one quantity, with shape (chain, draw, ...)."""
        if name in self.precisions:
            return draws.precisions[..., self.precisions[name]]
        if name == "relevance":
            outgoing = split_layers(draws.weights, self.sizes)[0][..., :-1, :]
            squares = np.einsum("...j,...j->...", outgoing, outgoing)
            return np.sqrt(squares / self.sizes[1]) * self.input_sd
        if name in ("noise_sd", "noise_covariance"):
            covariance, scale = np.linalg.inv(draws.noise), self.targets.scale
            if name == "noise_covariance":
                return covariance * scale * scale[:, None]
            return self.targets.shaped(np.sqrt(covariance.diagonal(axis1=-2, axis2=-1)) * scale)
        number, is_bias = divmod(self.weight_names.index(name), 2)
        layer = self._layer(draws.weights, number)
        return layer[..., -1, :] if is_bias else layer[..., :-1, :]

    def dims(self, name: str) -> dict[str, Any]:
        """Return the name and the labels of each axis after the first two."""
        axes, real_names = self._axes(), self.targets.real_names
        if name == "relevance":
            return dict(axes[:1])
        if name == "noise_sd":
            return {} if self.targets.is_flat else {"target": real_names}
        if name == "noise_covariance":
            return {"target": real_names, "other_target": real_names}
        block = next(block for block in reversed(self.weight_names) if _belongs(name, block))
        number, is_bias = divmod(self.weight_names.index(block), 2)
        depth = self.precisions[name].ndim if name in self.precisions else 2
        return dict(axes[number + is_bias : number + 2][:depth])

    def _layer(self, weights: Floats, number: int) -> Floats:
        layer = np.array(split_layers(weights, self.sizes)[number])
        if number == 0:
            encoding = self.encoding
            ignored = encoding.constant & encoding.standardize
            layer[..., :-1, :] *= np.where(ignored, 0, 1 / encoding.scale)[:, None]
            layer[..., -1, :] -= encoding.center @ layer[..., :-1, :]
        if number == len(self.sizes) - 2:
            scale = list(self.targets.scale)
            for n_classes in self.targets.n_classes:
                scale += [2.0] if n_classes == 2 else [1.0] * n_classes
            layer *= scale
            layer[..., -1, : len(self.targets.center)] += self.targets.center
        if len(self.sizes) == 2:
            # A shift common to all classes changes nothing, and would swamp the coefficients' sds.
            for columns in class_columns(len(self.targets.center), self.targets.n_classes):
                if columns.stop - columns.start > 1:
                    layer[..., columns] -= layer[..., columns].mean(axis=-1, keepdims=True)
        return layer

    def _axes(self) -> list[tuple[str, list[Any]]]:
        """Name and label the units of each layer."""
        outputs = self.targets.real_names
        for name, classes in zip(self.targets.class_names, self.targets.classes, strict=True):
            outputs += [
                f"{name}={label}" for label in (classes[1:] if len(classes) == 2 else classes)
            ]
        hidden = [
            ("unit" if number == 1 else f"unit_{number}", list(range(size)))
            for number, size in enumerate(self.sizes[1:-1], start=1)
        ]
        return [("input", list(self.encoding.names)), *hidden, ("output", outputs)]


def _belongs(name: str, block: str) -> bool:
    return name == block or name.startswith(f"{block}_")
