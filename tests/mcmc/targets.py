"""Pieces of targets, from plain arrays."""

import numpy as np

from leapnet._model.hyperprior import Hyperprior
from leapnet._model.parameters import Block, Parameters
from leapnet._network.likelihood import network_kernel
from leapnet._network.likelihood.output_layer import output_layer


def grouped_prior(group, penalty, shape, mean, parent):
    """Weight i has precision penalty[i] * precisions[group[i]]."""
    block = Block(
        "weights", np.arange(len(group)), precision=np.asarray(group, int), penalty=penalty
    )
    return Parameters((block,), Hyperprior(shape, mean, np.asarray(parent, int)))


def network_likelihood(inputs, real, labels, n_classes, *rest):
    families = output_layer(np.shape(real)[1], n_classes).families
    compiled = [family.compiled() for family in families]
    return network_kernel.NetworkLikelihood(inputs, np.hstack([real, labels]), compiled, *rest)
