"""A short search for each peer's best settings, and the file that keeps its trials."""

import json

import numpy as np

from bench.mixing import bulk_ess
from bench.peers.samplers import Peer, Settings
from bench.peers.scores import held_out_scores
from bench.workloads import N_CHAINS

# A dense metric cannot be learnt from fewer iterations.
_DENSE_WARMUP = 400
# With fewer draws than this, a trial says nothing of ESS.
_FEWEST_DRAWS = 100
_SEED = 1000  # No timed run has it.


class Pilot:
    """The trials of one workload. One that the file already holds is not run again.

    Parameters
    ----------
    build_model : callable
        Returns the peers' model, which a finished pilot does not need.
    """

    def __init__(self, name, build_model, plan, path, n_chains):
        self._name, self._build_model, self._plan = name, build_model, plan
        self._path, self._n_chains = path, n_chains
        records = map(json.loads, path.read_text().splitlines() if path.exists() else [])
        self.trials = {Settings(**r["settings"]): r for r in records if r["workload"] == name}

    def search(self, peer, thorough=False):
        """Try one kind of change at a time, each on the best settings so far."""
        best = Settings(peer, **self._plan.first)
        for changes in self._stages(peer, thorough):
            best = max([best, *(best._replace(**change) for change in changes)], key=self._merit)

    def _stages(self, peer, thorough):
        yield [{"form": "non-centred"}]
        dense = {"metric": "dense"} | ({} if self._plan.seconds else {"n_warmup": _DENSE_WARMUP})
        yield [dense] + [{"metric": "low-rank"}] * (peer == "nutpie")
        yield from self._plan.stages
        if thorough:
            yield [{"n_warmup": n_warmup} for n_warmup in (100, 200, 400, 1000)]
            yield [{"acceptance": acceptance} for acceptance in (0.7, 0.8, 0.9)]

    def contenders(self, peers, n_peers, with_unaided):
        """Return the best settings of the best peers and, if asked, the best that are not aided."""
        ranked = sorted((s for s in self.trials if s.peer in peers), key=self._merit, reverse=True)
        each_best = sorted({s.peer: s for s in reversed(ranked)}.values(), key=ranked.index)
        unaided = [s for s in ranked if with_unaided and not s.is_aided]
        return list(dict.fromkeys([*each_best[:n_peers], *unaided[:1]]))

    def _merit(self, settings):
        if settings not in self.trials:
            record = {"workload": self._name, "settings": settings._asdict()}
            self.trials[settings] = record = record | self._try(settings)
            with self._path.open("a") as file:
                print(json.dumps(record), file=file)
            print(describe_trial(record), flush=True)
        return self.trials[settings]["merit"], self.trials[settings]["iterations"]

    def _try(self, settings):
        plan, model = self._plan, self._build_model()
        # Compiling takes longer than a trial, and only Stan has one program for every form.
        peer = Peer(model, settings, plan.n_draws, general=settings.peer != "cmdstan")
        limit = plan.seconds / N_CHAINS if plan.seconds else plan.pilot_seconds
        chains = peer.chains(_SEED, limit, self._n_chains)
        run = peer.run(chains)
        if plan.seconds:
            merit = held_out_scores(run.draws, model.workload.y_test)["log_density"]
        else:
            merit = projected_rate(chains, run.draws, model.workload, settings, plan.n_draws)
        return {
            "merit": float(merit),
            "iterations": min(len(chain.x) for chain in chains),
            "gradients": int(run.n_gradients),
            "seconds": run.seconds,
            "divergences": int(run.n_divergences),
        }


def projected_rate(chains, draws, workload, settings, n_draws):
    """Return the ESS per second that chains would have if none had been cut short."""
    n_warmup = settings.n_warmup
    n_kept = np.array([len(chain.x) - n_warmup for chain in chains])
    if n_kept.min() < _FEWEST_DRAWS:
        return 0.0
    ess = workload.typical(bulk_ess(workload.compared(draws)[0])) * n_draws / n_kept.mean()
    return np.nan_to_num(ess) / sum(
        (chain.steps[:n_warmup].sum() + n_draws * chain.steps[n_warmup:].mean())
        * (chain.seconds / chain.steps.sum())
        for chain in chains
    )


def describe_trial(record):
    label = f"{record['workload']} pilot: {Settings(**record['settings'])}"
    return (
        "{label:62}{merit:9.4g}  {iterations:5} iterations in {seconds:.1f} s, {gradients:,} "
        "gradients, {step:.0f} us a gradient, {divergences} divergent"
    ).format(
        label=label,
        step=1e6 * record["seconds"] / record["gradients"],
        **record,
    )
