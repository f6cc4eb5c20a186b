"""leapnet against the fastest peer of a workload, whose settings forms.json keeps."""

import json
from pathlib import Path

from bench import workloads
from bench.peers import pilot, samplers, verdicts
from bench.peers.cox import Cox
from bench.peers.mixed import Mixed
from bench.peers.survival import Survival

FORMS = Path(__file__).with_name("forms.json")
N_DRAWS = 1000
# The pilot's trials are longer where a chain is dear.
_TRIAL_SECONDS, _DEAR = 1.5, {"S2": 3, "T1": 3, "C2": 2, "M1": 3, "M2": 2, "M4": 2}
_MODELS = {workloads.CoxWorkload: Cox, workloads.MixedWorkload: Mixed}


def peers_model(workload):
    return _MODELS.get(type(workload), Survival)(workload)


def search(name, folder):
    """Run the pilot with every peer, and keep its choice."""
    peers = samplers.installed_peers()
    _require(samplers.PEERS)
    model, seconds = peers_model(workloads.load(name, folder)), _DEAR.get(name, _TRIAL_SECONDS)
    best = pilot.best_settings(model, peers, N_DRAWS, seconds)
    forms = json.loads(FORMS.read_text()) | {name: best}
    lines = ",\n".join(f' "{key}": {json.dumps(forms[key])}' for key in sorted(forms))
    FORMS.write_text(f"{{\n{lines}\n}}\n")


def compare(name, folder, seeds, n_draws=N_DRAWS):
    """Return each seed's seconds, ESS and counts for both samplers, and any objection."""
    settings = samplers.Settings(*json.loads(FORMS.read_text())[name])
    _require([settings.peer])
    workload = workloads.load(name, folder)
    peer = samplers.Peer(peers_model(workload), settings, n_draws)
    workloads.fit(workload, n_warmup=2, n_draws=8)  # Leaves out imports.
    ours, theirs = [], []
    for seed in seeds:
        ours.append(verdicts.summarise(samplers.leapnet(workload, seed)))
        theirs.append(verdicts.summarise(peer.run(peer.chains(seed))))

    def kept(runs):
        keys = "seconds", "ess", "gradients", "divergences"
        return {key: verdicts.column(runs, key).tolist() for key in keys}

    return {
        "rows": len(workload.X),
        "ours": kept(ours),
        "theirs": kept(theirs),
        "peer": settings.peer,
        "gap": verdicts.gaps(ours, theirs).max(),
        "objection": verdicts.objection(ours, theirs),
    }


def _require(peers):
    if missing := sorted(set(peers) - set(samplers.installed_peers())):
        raise ImportError(f"Not installed: {', '.join(missing)}. See bench/README.md.")
