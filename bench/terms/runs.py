"""Each sampler as a function from a seed to a timed run. Building the function compiles it."""

import subprocess
import time
from typing import NamedTuple

import numpy as np

from bench.peers import samplers
from bench.terms.density import Density
from bench.terms.workloads import CLINICAL, T1_FORMULA, quantities
from bench.timing import timed
from bench.workloads import N_CHAINS

_MAX_DEPTH = 10
_MGCV = """
suppressMessages(library(mgcv))
rows <- read.csv(commandArgs(TRUE)[1], stringsAsFactors = TRUE)
model <- as.formula(paste("time ~", commandArgs(TRUE)[2]))
for (i in 0:as.integer(commandArgs(TRUE)[3])) {
  spent <- system.time(gam(model, family = cox.ph, data = rows, weights = event, method = "REML"))
  if (i > 0) cat(spent[["user.self"]] + spent[["sys.self"]], spent[["elapsed"]], "\n")
}
"""


class Run(NamedTuple):
    """Draws of (chain, draw, quantity), and their cost with warm-up: CPU and wall seconds."""

    draws: np.ndarray
    seconds: np.ndarray
    n_gradients: int
    n_divergences: int


def on_both_clocks(work):
    """Return the CPU and wall seconds that ``work()`` takes, and its result."""
    return timed(work, lambda: np.array([time.process_time(), time.perf_counter()]))


def leapnet(workload, **options):
    """The whole of ``fit``: checks, set-up, warm-up, draws and diagnostics."""
    workload.fit(0, n_warmup=2, n_draws=8)  # Leaves out imports.

    def sample(seed):
        seconds, fitted = on_both_clocks(lambda: workload.fit(seed, **options))
        posterior = fitted.posterior_
        divergences = int(posterior.statistics["diverging"].sum())
        return Run(quantities(fitted), seconds, posterior.n_gradients, divergences)

    return sample


def numpyro(workload, settings, n_draws):
    """NUTS with a whole chain compiled ahead of time, which leaves no Python in the loop."""
    import jax
    from numpyro.infer.hmc import hmc

    jax.config.update("jax_enable_x64", True)
    density = Density(workload, settings)

    def chain(key, start):
        begin, advance = hmc(lambda x: -density.log_density(jax.numpy, x), algo="NUTS")

        def step(state, _):
            state = advance(state)
            return state, (state.z, state.num_steps, state.diverging)

        state = begin(
            start,
            settings.n_warmup,
            dense_mass=settings.metric == "dense",
            target_accept_prob=settings.acceptance,
            max_tree_depth=_MAX_DEPTH,
            rng_key=key,
        )
        return jax.lax.scan(step, state, length=settings.n_warmup + n_draws)[1]

    compiled = jax.jit(chain).lower(jax.random.PRNGKey(0), np.zeros(density.size)).compile()

    def sample(seed):
        keys = jax.random.split(jax.random.PRNGKey(seed), N_CHAINS)
        chains = list(zip(keys, density.starts(seed), strict=True))
        seconds, runs = on_both_clocks(
            lambda: [jax.block_until_ready(compiled(*each)) for each in chains]
        )
        x, steps, diverged = map(np.array, zip(*runs, strict=True))
        kept = np.s_[:, settings.n_warmup :]
        return Run(density.quantities(x[kept]), seconds, steps.sum(), diverged[kept].sum())

    return sample


def nutpie(workload, settings, n_draws):
    """nutpie on the density as Numba compiles it. Its "dense" metric is the low-rank one."""
    length = samplers.Length(settings.n_warmup, n_draws, _MAX_DEPTH)
    untimed = samplers.nutpie(Density(workload, settings), length, settings.metric == "dense")

    def sample(seed):
        seconds, run = on_both_clocks(lambda: untimed(seed))
        # Only `run.seconds` of that went on sampling.
        seconds *= run.seconds / seconds[1]
        return Run(run.draws, seconds, int(run.n_gradients), int(run.n_divergences))

    return sample


def mgcv_seconds(repeats):
    """Return the (repeats, 2) CPU and wall seconds of T1's ``gam`` call, after one to warm up."""
    command = ["Rscript", "-", CLINICAL / "rotterdam.csv", T1_FORMULA, str(repeats)]
    output = subprocess.run(command, input=_MGCV, stdout=subprocess.PIPE, text=True, check=True)
    return np.array(output.stdout.split(), dtype=float).reshape(repeats, 2)
