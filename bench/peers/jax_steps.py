"""The cost of a leapfrog step in JAX: NumPyro's integrator in one compiled loop, without NUTS."""

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer.hmc_util import euclidean_kinetic_energy, velocity_verlet

from bench.timing import best_time

# Rows times steps in one trajectory: long enough to hide the call from Python.
_ROW_STEPS = 200_000


def fastest_variant(model, dtype="float64", repeats=5, form=None):
    """Return the seconds per step of the fastest way to write the density, and its options."""
    timings = [(_step_seconds(model, dtype, repeats, form, v), v) for v in model.variants()]
    return min(timings, key=lambda timing: timing[0])


def _step_seconds(model, dtype, repeats, form, variant):
    n_steps = max(20, _ROW_STEPS // len(model.workload.X))
    with jax.enable_x64(dtype == "float64"):
        begin, advance = velocity_verlet(
            lambda x: -model.log_density(jnp, x, form, **variant), euclidean_kinetic_energy
        )

        @jax.jit
        def trajectory(x, momentum):
            def step(_, state):
                return advance(1e-4, jnp.ones(model.size), state)

            return jax.lax.fori_loop(0, n_steps, step, begin(x, momentum)).z

        state = jnp.asarray(np.random.default_rng(0).normal(0, 0.3, (2, model.size)), dtype)
        end = trajectory(*state)
        if end.dtype != dtype or not jnp.isfinite(end).all():
            raise RuntimeError(f"JAX's trajectory is not finite {dtype}.")
        seconds, _ = best_time(lambda: trajectory(*state).block_until_ready(), repeats)
    return seconds / (n_steps + 1)
