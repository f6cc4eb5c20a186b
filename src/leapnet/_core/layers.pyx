"""The shape of a stack of tanh layers. `layers.pxd` has the passes through it."""

import numpy as np


cdef class Layers:
    """The sizes of a network's layers, and where each one's weights and activations start."""

    def __cinit__(self, sizes):
        sizes = np.array(sizes, dtype=np.intp)
        if sizes.ndim != 1 or len(sizes) < 2 or sizes[0] < 0 or np.any(sizes[1:] < 1):
            raise ValueError(f"A network needs outputs and no empty layer, not sizes {sizes}.")
        self.size, self.n_layers = sizes, len(sizes) - 1
        self.first_weight = np.append(0, np.cumsum((sizes[:self.n_layers] + 1) * sizes[1:]))
        self.first_activation = np.append(0, np.cumsum(sizes[1:] + 1))
        self.n_weights = self.first_weight[self.n_layers]
        self.n_activations = self.first_activation[self.n_layers]
        self.n_outputs = self.size[self.n_layers]
