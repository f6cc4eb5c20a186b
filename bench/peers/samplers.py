"""leapnet and its peers, timed by the CPU's clock and without compilation.

A peer's *model* is a posterior over one unconstrained vector x. Its ``form(settings)`` is the
arrays that say how x stands for the weights, and its ``log_density`` takes the array module ``xp``:
NumPy, ``jax.numpy`` or ``pytensor.tensor``. Forms of like shapes share one compiled program.
Its ``forms`` and ``metrics`` are those worth trying, the likeliest first.
"""

import contextlib
import dataclasses
import functools
import time
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np

from bench.peers import stan
from bench.timing import best_time, timed
from bench.workloads import N_CHAINS, fit

# NumPyro runs this many iterations between looks at the clock, and nutpie this many seconds.
_ITERATIONS_PER_CALL, _SECONDS_PER_WAIT = 10, 0.02
# nutpie's low-rank metric is dense if it keeps every eigenvalue beyond this factor from one.
_DENSE_CUTOFF = 1.01
_STAN_VARIANT_SECONDS = 0.2


class Settings(NamedTuple):
    """The choices that change a peer's speed, but not its posterior.

    Attributes
    ----------
    form : {"centred", "non-centred", "partial"}
        "partial" standardises each weight by its prior precision plus that from the data.
    metric : {"diagonal", "dense", "low-rank", "whitened"}
        "whitened" adapts a diagonal after whitening the weights by the Laplace fit.
    """

    peer: str
    form: str = "centred"
    metric: str = "diagonal"
    n_warmup: int = 200
    acceptance: float = 0.8

    def __str__(self):
        return "{}, {}, {}, warm-up {}, acceptance {}".format(*self)


class Chain(NamedTuple):
    """A peer's iterations, warm-up first."""

    x: np.ndarray
    steps: np.ndarray
    diverged: np.ndarray
    seconds: float


class Run(NamedTuple):
    """Draws of (chain, draw, quantity), and their cost with warm-up."""

    draws: np.ndarray
    seconds: float
    n_gradients: int
    n_divergences: int


def leapnet(workload, seed, **options):
    """Time the whole of ``fit``: checks, set-up, warm-up, draws and diagnostics."""
    seconds, fitted = timed(lambda: fit(workload, seed, **options), time.process_time)
    posterior = fitted.posterior_
    divergences = posterior.statistics["diverging"].sum()
    return Run(workload.quantities(fitted), seconds, posterior.n_gradients, divergences)


class Peer:
    """One sampler on one form of a model. Building it compiles it."""

    def __init__(self, model, settings, n_draws):
        self.model, self.settings, self.form = model, settings, model.form(settings)
        self._chain = PEERS[settings.peer](model, self.form, settings, n_draws)

    def chains(self, seed, most_seconds=np.inf):
        """Run chains in turn, as many as fit in the time. Only the first can be cut short."""
        chains = []
        for k, start in enumerate(self.model.starts(seed, self.form)):
            chains.append(
                self._chain(start, seed * N_CHAINS + k + 1, np.inf if k else most_seconds)
            )
            if sum(chain.seconds for chain in chains) * (k + 2) / (k + 1) > most_seconds:
                break
        return chains

    def run(self, chains):
        """Drop the warm-up's draws, but count its cost."""
        n_warmup = self.settings.n_warmup
        return Run(
            self.model.quantities(np.array([chain.x[n_warmup:] for chain in chains]), self.form),
            sum(chain.seconds for chain in chains),
            sum(chain.steps.sum() for chain in chains),
            sum(chain.diverged[n_warmup:].sum() for chain in chains),
        )


def _numpyro(model, form, settings, n_draws):
    """NUTS compiled ahead of time, which leaves almost no Python in the loop."""
    import jax

    jax.config.update("jax_enable_x64", True)
    static = settings.metric == "dense", settings.n_warmup, settings.acceptance
    begin, advance = _compile_for_numpyro(model, _shapes(form), *static)
    form, length = jax.device_put(form), settings.n_warmup + n_draws

    def chain(start, seed, most_seconds):
        key, parts = jax.random.PRNGKey(seed), []
        started = time.process_time()
        state = begin(key, start, form)
        for _ in range(0, length, _ITERATIONS_PER_CALL):
            state, part = jax.block_until_ready(advance(state, form))
            parts.append(part)
            if (seconds := time.process_time() - started) > most_seconds:
                break
        return Chain(*(np.concatenate(each)[:length] for each in zip(*parts, strict=True)), seconds)

    return chain


def _shapes(form):
    return tuple((name, array.shape) for name, array in form.items())


@functools.cache
def _compile_for_numpyro(model, shapes, is_dense, n_warmup, acceptance):
    import jax
    from numpyro.infer.hmc import hmc

    variant, form = _jax_variant(model), {name: np.zeros(shape) for name, shape in shapes}
    begin, advance = hmc(
        potential_fn_gen=lambda form: lambda x: -model.log_density(jax.numpy, x, form, **variant)
    )
    options = {"dense_mass": is_dense, "target_accept_prob": acceptance}

    def first(key, x, form):
        return begin(x, n_warmup, model_args=(form,), rng_key=key, **options)

    def later(state, form):
        def step(state, _):
            state = advance(state, model_args=(form,))
            return state, (state.z, state.num_steps, state.diverging)

        return jax.lax.scan(step, state, length=_ITERATIONS_PER_CALL)

    arguments = jax.random.PRNGKey(0), np.zeros(model.size), form
    first = jax.jit(first).lower(*arguments).compile()
    return first, jax.jit(later).lower(first(*arguments), form).compile()


@functools.cache
def _jax_variant(model):
    """Return the way of writing the density that takes least time for a gradient."""
    import jax

    form = model.form(Settings("numpyro"))

    def seconds(variant):
        gradient = jax.grad(lambda x: model.log_density(jax.numpy, x, form, **variant))
        ascend = jax.jit(lambda x: jax.lax.fori_loop(0, 100, lambda _, x: x + gradient(x) / 1e6, x))
        return best_time(lambda: ascend(np.zeros(model.size)).block_until_ready(), 4)[0]

    first, *others = model.variants()
    return min([first, *others], key=seconds) if others else first


def _nutpie(model, form, settings, n_draws):
    """nutpie's NUTS on the density as Numba compiles it."""
    import nutpie

    compiled = _compile_for_nutpie(model, _shapes(form)).with_data(**form)
    options = {
        "tune": settings.n_warmup,
        "draws": n_draws,
        "target_accept": settings.acceptance,
        "low_rank_modified_mass_matrix": settings.metric in ("dense", "low-rank"),
    }
    if settings.metric == "dense":
        options["mass_matrix_eigval_cutoff"] = _DENSE_CUTOFF

    def chain(start, seed, most_seconds):
        placed = dataclasses.replace(compiled, initial_point_func=lambda _: start.copy())
        plain = {"progress_bar": False, "blocking": False, "return_raw_trace": True}
        started, trace = time.process_time(), None
        sampler = nutpie.sample(placed, chains=1, cores=1, seed=seed, **plain, **options)
        while trace is None and time.process_time() - started < most_seconds:
            with contextlib.suppress(TimeoutError):
                trace = sampler.wait(timeout=_SECONDS_PER_WAIT)
        trace = sampler.abort() if trace is None else trace
        seconds = time.process_time() - started
        (draws,), (statistics,) = trace.get_arrow_trace()
        steps, diverged = (statistics.column(name).to_numpy() for name in ("n_steps", "diverging"))
        return Chain(np.array(draws.column("x").to_pylist()), steps, diverged, seconds)

    return chain


@functools.cache
def _compile_for_nutpie(model, shapes):
    import nutpie
    import pymc
    import pytensor.tensor

    form = {name: pytensor.shared(np.ones(shape), name, shape=shape) for name, shape in shapes}
    variant = model.variants()[0]
    with pymc.Model() as wrapped:
        x = pymc.Flat("x", shape=model.size)
        pymc.Potential("density", model.log_density(pytensor.tensor, x, form, **variant))
    return nutpie.compile_pymc_model(wrapped, backend="numba")


def _cmdstan(model, form, settings, n_draws):
    """Stan's NUTS, on the way of writing the program that takes least time for a gradient."""
    options = (
        f"num_samples={n_draws} num_warmup={settings.n_warmup} adapt delta={settings.acceptance} "
        f"algorithm=hmc metric={'dense_e' if settings.metric == 'dense' else 'diag_e'}"
    )
    data = model.stan_variants(form)[_stan_variant(model)]
    program = stan.Program(model.stan_program, data, model.to_stan(model.starts(0, form)[0]))

    def chain(start, seed, most_seconds):
        seconds, names, rows = program.sample(options, model.to_stan(start), seed, most_seconds)
        steps, diverged = (rows[:, names.index(name)] for name in ("n_leapfrog__", "divergent__"))
        return Chain(rows[:, -model.size :], steps, diverged, seconds)

    return chain


@functools.cache
def _stan_variant(model):
    form = model.form(Settings("cmdstan"))
    if len(variants := model.stan_variants(form)) == 1:
        return 0
    start = model.to_stan(model.starts(0, form)[0])
    options = "algorithm=hmc engine=nuts max_depth=5"

    def seconds_per_step(data):
        program = stan.Program(model.stan_program, data, start)
        seconds, names, rows = program.sample(options, start, 1, _STAN_VARIANT_SECONDS)
        return seconds / rows[:, names.index("n_leapfrog__")].sum()

    return int(np.argmin([seconds_per_step(data) for data in variants]))


def installed_peers():
    needs = {"numpyro": ["numpyro"], "nutpie": ["nutpie", "pymc"]}
    found = [peer for peer, modules in needs.items() if all(map(find_spec, modules))]
    return ["cmdstan"] * stan.is_installed() + found


PEERS = {"numpyro": _numpyro, "nutpie": _nutpie, "cmdstan": _cmdstan}
