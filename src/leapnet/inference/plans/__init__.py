"""How each model is sampled: its coordinates, its starts and its default sweep.

A plan is plain data, made once and stored with the run, since a basis computed again on another
CPU could differ. It has ``model``, ``updates``, ``n_warmup``, the ``n_gradients`` spent on making
it, and ``target()``.
"""

from leapnet.inference.plans.network import plan_network
from leapnet.inference.plans.survival import plan_survival

__all__ = ["plan_network", "plan_survival"]
