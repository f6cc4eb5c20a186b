"""A short search for the fastest peer and its best settings."""

import functools

import numpy as np

from bench.mixing import bulk_ess
from bench.peers.samplers import Peer, Settings

# A dense metric cannot be learnt from fewer iterations.
_DENSE_WARMUP = 400
# With fewer draws than this, a trial says nothing of ESS.
_FEWEST_DRAWS = 100
_SEED = 1000  # No timed run has it.


def search(forms, metrics, peers, trial):
    """Return the settings with the highest ``trial(settings)``, changing one thing at a time.

    The first peer tries each form, then each metric. The others take its best, and nutpie
    tries its own low-rank metric too. The two leading peers then try half the warm-up.
    """
    merits = {}

    def ranked(candidates):
        for settings in candidates:
            if settings not in merits:
                merits[settings] = trial(settings)
        return sorted(candidates, key=merits.get, reverse=True)

    def with_metric(settings, metric):
        warmup = {"n_warmup": _DENSE_WARMUP} if metric == "dense" else {}
        return settings._replace(metric=metric, **warmup)

    best = ranked([Settings(peers[0], form, metrics[0]) for form in forms])[0]
    best, leaders = ranked([with_metric(best, metric) for metric in metrics])[0], []
    for peer in peers:
        own = best._replace(peer=peer)
        leaders.append(ranked([own] + [own._replace(metric="low-rank")] * (peer == "nutpie"))[0])
    ranked([best._replace(n_warmup=best.n_warmup // 2) for best in ranked(leaders)[:2]])
    return ranked(list(merits))[0]


def best_settings(model, peers, n_draws, seconds):
    """Search with trials of about this many CPU seconds each."""
    trial = functools.partial(_trial, model, n_draws, seconds)
    return search(model.forms, model.metrics, peers, trial)


def _trial(model, n_draws, seconds, settings):
    peer = Peer(model, settings, n_draws)
    chains = peer.chains(_SEED, seconds)
    n_iterations, rate = len(chains[0].x), 0.0
    if n_iterations >= settings.n_warmup + _FEWEST_DRAWS:
        rate = projected_rate(chains, peer.run(chains).draws, settings.n_warmup, n_draws)
    print(f"  {settings}: {rate:.0f} ESS/s, {len(chains)} x {n_iterations} iterations", flush=True)
    return rate, n_iterations


def projected_rate(chains, draws, n_warmup, n_draws):
    """Return the ESS per second that chains would have if none had been cut short."""
    ess = bulk_ess(draws).min() * n_draws / draws.shape[1]
    return np.nan_to_num(ess) / sum(
        (chain.steps[:n_warmup].sum() + n_draws * chain.steps[n_warmup:].mean())
        * (chain.seconds / chain.steps.sum())
        for chain in chains
    )
