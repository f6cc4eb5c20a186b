"""Each sampler as a function from a seed to a timed run. Building the function compiles it."""

import dataclasses
import functools
import hashlib
import itertools
import logging
import os
import re
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bench.timing import cache_folder, timed
from bench.workloads import N_CHAINS, fit

_STAN_OPTIONS = {
    "STAN_NO_RANGE_CHECKS": True,
    "CXXFLAGS_OPTIM": "-march=native",
    # A suffix of its own makes CmdStan rebuild its main file, whose Eigen must align as ours does.
    "STAN_FLAGS": "_native",
    "PRECOMPILED_HEADERS": "false",
}


class Length(NamedTuple):
    """How long each chain of a peer runs."""

    n_warmup: int
    n_draws: int
    max_depth: int


class Run(NamedTuple):
    """Draws of (chain, draw, quantity), and their cost with warm-up."""

    draws: np.ndarray
    seconds: float
    n_gradients: int
    n_divergences: int


def leapnet(model, length):
    """The whole of ``fit`` on its defaults: checks, set-up, warm-up, draws and diagnostics."""
    workload = model.workload
    fit(workload, n_warmup=2, n_draws=8)  # Leaves out imports.

    def sample(seed):
        seconds, fitted = timed(lambda: fit(workload, seed, n_chains=N_CHAINS))
        posterior = fitted.posterior_
        divergences = posterior.statistics["diverging"].sum()
        return Run(workload.quantities(fitted), seconds, posterior.n_gradients, divergences)

    return sample


def numpyro(model, length):
    """NUTS with a whole chain compiled ahead of time, which leaves no Python in the loop."""
    import jax
    from numpyro.infer.hmc import hmc

    from bench.peers.jax_steps import fastest_variant

    jax.config.update("jax_enable_x64", True)
    variant, *others = model.variants()
    if others:
        _, variant = fastest_variant(model)

    def chain(key, start):
        begin, advance = hmc(lambda x: -model.log_density(jax.numpy, x, **variant), algo="NUTS")

        def step(state, _):
            state = advance(state)
            return state, (state.z, state.num_steps, state.diverging)

        state = begin(start, length.n_warmup, rng_key=key, max_tree_depth=length.max_depth)
        return jax.lax.scan(step, state, length=length.n_warmup + length.n_draws)[1]

    compiled = jax.jit(chain).lower(jax.random.PRNGKey(0), np.zeros(model.size)).compile()

    def sample(seed):
        keys = jax.random.split(jax.random.PRNGKey(seed), N_CHAINS)
        chains = list(zip(keys, model.starts(seed), strict=True))
        seconds, runs = timed(lambda: [jax.block_until_ready(compiled(*c)) for c in chains])
        x, steps, diverged = map(np.array, zip(*runs, strict=True))
        kept = np.s_[:, length.n_warmup :]
        return Run(model.quantities(x[kept]), seconds, steps.sum(), diverged[kept].sum())

    return sample


def nutpie(model, length, low_rank=False):
    """nutpie's NUTS on the density as Numba compiles it."""
    import nutpie

    compiled = _compile_for_nutpie(model)

    def sample(seed):
        starts = itertools.cycle(model.starts(seed))
        started = dataclasses.replace(compiled, initial_point_func=lambda _: next(starts).copy())
        seconds, trace = timed(
            lambda: nutpie.sample(
                started,
                chains=N_CHAINS,
                cores=1,
                seed=seed + 1,
                tune=length.n_warmup,
                draws=length.n_draws,
                maxdepth=length.max_depth,
                low_rank_modified_mass_matrix=low_rank,
                progress_bar=False,
            )
        )
        steps = trace.sample_stats.n_steps.sum() + trace.warmup_sample_stats.n_steps.sum()
        draws = model.quantities(trace.posterior.x.values)
        return Run(draws, seconds, steps, trace.sample_stats.diverging.sum())

    return sample


@functools.cache
def _compile_for_nutpie(model):
    import nutpie
    import pymc
    import pytensor.tensor

    # The first variant avoids tanh, which Numba takes from libm at several times the cost of exp.
    variant = model.variants()[0]
    with pymc.Model() as wrapped:
        x = pymc.Flat("x", shape=model.size)
        pymc.Potential("density", model.log_density(pytensor.tensor, x, **variant))
    return nutpie.compile_pymc_model(wrapped, backend="numba")


def cmdstan(model, length):
    """Stan's NUTS, built for this CPU. The time is Stan's own, without start-up or reading back."""
    program = _compile_for_stan(Path(__file__).with_name(model.stan_program))

    def sample(seed):
        with tempfile.TemporaryDirectory() as folder:
            result = program.sample(
                model.stan_data(),
                chains=N_CHAINS,
                parallel_chains=1,
                seed=seed + 1,
                inits=[model.to_stan(start) for start in model.starts(seed)],
                iter_warmup=length.n_warmup,
                iter_sampling=length.n_draws,
                max_treedepth=length.max_depth,
                save_warmup=True,
                sig_figs=6,
                refresh=length.n_warmup + length.n_draws,
                show_progress=False,
                output_dir=folder,
            )
            table = result.draws(inc_warmup=True).swapaxes(0, 1)
            seconds = sum(map(_stan_seconds, Path(folder).glob("*.csv")))
        steps = table[..., result.column_names.index("n_leapfrog__")].sum()
        x = model.from_stan(table[:, length.n_warmup :, -model.size :])
        return Run(model.quantities(x), seconds, steps, result.divergences.sum())

    return sample


def _stan_seconds(output):
    return float(re.search(r"(\S+) seconds \(Total\)", output.read_text())[1])


def _compile_for_stan(source):
    import cmdstanpy

    logging.getLogger("cmdstanpy").disabled = True
    recipe = f"{source.read_text()}{cmdstanpy.cmdstan_path()}{_STAN_OPTIONS}"
    copy = cache_folder("stan", hashlib.sha256(recipe.encode()).hexdigest()[:16]) / source.name
    if not copy.exists():
        shutil.copy(source, copy)
    options = dict(_STAN_OPTIONS)
    # conda-forge's CmdStan links only with its own compiler, whose C++ library is newer.
    for compiler in Path(cmdstanpy.cmdstan_path()).parent.glob("*-conda-*-g++"):
        options["CXX"] = str(compiler)
    return cmdstanpy.CmdStanModel(stan_file=copy, stanc_options={"O1": True}, cpp_options=options)


def has_cmdstan():
    try:
        import cmdstanpy

        return os.path.isdir(cmdstanpy.cmdstan_path())
    except (ImportError, ValueError):
        return False


SAMPLERS = {
    "leapnet": leapnet,
    "numpyro": numpyro,
    "nutpie": nutpie,
    "nutpie-low-rank": functools.partial(nutpie, low_rank=True),
    "cmdstan": cmdstan,
}
