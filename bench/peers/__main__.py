"""leapnet against NumPyro, nutpie and CmdStan in their best forms, on one core.

    python -m bench.peers --data FOLDER
    python -m bench.peers --workloads S1 T2 --pilot-only
    python -m bench.peers --report

bench/README.md has the workloads and the accounting.
"""

import argparse
import functools
import json
import sys
import time
from pathlib import Path

from bench import workloads
from bench.peers import chart, report, samplers
from bench.peers.network import Network
from bench.peers.pilot import Pilot
from bench.peers.plans import PLANS
from bench.peers.survival import Survival
from bench.timing import processor, use_one_core
from bench.workloads import N_CHAINS


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--data", type=Path, help="the folder with the networks' data")
    add("--workloads", nargs="+", choices=workloads.NAMES, default=workloads.NAMES)
    add("--peers", nargs="+", choices=samplers.PEERS, help="default: all that are installed")
    add("--best", type=int, default=2, help="time this many peers, the best in the pilot")
    add("--unaided", action="store_true", help="also time the best form that is not aided")
    add("--seeds", type=int, default=3)
    add("--draws", type=int, help="a peer's draws in each chain; default: by workload")
    add("--seconds", type=float, help="every sampler's CPU time on R1 and R2; default: by workload")
    add("--forms", type=Path, default=Path("build/forms.jsonl"), help="keeps the pilots' trials")
    add("--pilot-only", action="store_true")
    add("--pilot-chains", type=int, default=1, choices=range(1, N_CHAINS + 1))
    add("--pilot-seconds", type=float, help="a pilot chain's most CPU time; default: by workload")
    add("--thorough", action="store_true", help="the pilots vary warm-up and acceptance too")
    add("--core", type=int, help="the core to run on; default: the last")
    add("--results", type=Path, default=Path("build/peers.jsonl"))
    add("--chart", type=Path, help="default: the results file, ending in .png")
    add("--report", action="store_true", help="run nothing, and report on the results file")
    return parser.parse_args()


def plan_for(name, arguments):
    plan = PLANS[name]
    return plan._replace(
        pilot_seconds=arguments.pilot_seconds or plan.pilot_seconds,
        n_draws=arguments.draws or plan.n_draws,
        seconds=plan.seconds and (arguments.seconds or plan.seconds),
    )


def measure(workload, contenders, plan, n_seeds):
    """Yield each sampler's settings (None for leapnet), seed and run."""
    workloads.fit(workload, n_warmup=2, n_draws=8)  # Leaves out imports.
    limit = {"max_time": plan.seconds} if plan.seconds else {}
    each_chain = (plan.seconds or float("inf")) / N_CHAINS
    for seed in range(n_seeds):
        # Each seed reverses the order, so that a drift in the machine's speed favours no sampler.
        for peer in [None, *contenders][:: -1 if seed % 2 else 1]:
            if peer is None:
                yield None, seed, samplers.leapnet(workload, seed, **limit)
            else:
                yield peer.settings, seed, peer.run(peer.chains(seed, each_chain))


def compare(name, workload, peers, arguments):
    """Run one workload's pilot, then its contenders, and append their records to the results."""
    kind = Network if isinstance(workload, workloads.NetworkWorkload) else Survival
    build_model, plan = functools.cache(lambda: kind(workload)), plan_for(name, arguments)
    pilot = Pilot(name, build_model, plan, arguments.forms, arguments.pilot_chains)
    for peer in peers:
        pilot.search(peer, arguments.thorough)
    chosen = pilot.contenders(peers, arguments.best, arguments.unaided)
    print(f"{name}: the contenders are {'; '.join(map(str, chosen))}", flush=True)
    if arguments.pilot_only:
        return
    contenders = [samplers.Peer(build_model(), settings, plan.n_draws) for settings in chosen]
    common = {"workload": name, "processor": processor(), "started": time.time()}
    for settings, seed, run in measure(workload, contenders, plan, arguments.seeds):
        record = common | {"sampler": str(settings or "leapnet"), "seed": seed}
        record["is_aided"] = settings is not None and settings.is_aided
        record |= report.summarise(run, workload, scored=bool(plan.seconds))
        with arguments.results.open("a") as file:
            print(json.dumps(record), file=file)
        print(report.describe_run(record), flush=True)


def run(arguments):
    use_one_core(arguments.core)
    installed = samplers.installed_peers()
    if missing := [peer for peer in arguments.peers or samplers.PEERS if peer not in installed]:
        if arguments.peers or not installed:
            sys.exit(f"Not installed: {', '.join(missing)}. bench/README.md says how to get them.")
        print(f"Not installed, so left out: {', '.join(missing)}.")
    chosen = {name: workloads.load(name, arguments.data) for name in arguments.workloads}
    for path in (arguments.results, arguments.forms):
        path.parent.mkdir(parents=True, exist_ok=True)
    for name, workload in chosen.items():
        compare(name, workload, arguments.peers or installed, arguments)


def main():
    arguments = parse_arguments()
    if not arguments.report:
        run(arguments)
        if arguments.pilot_only:
            return
    results = report.read(arguments.results, arguments.workloads)
    if not results:
        sys.exit(f"{arguments.results} has no runs of these workloads.")
    agreements = [report.print_workload(name, runs) for name, runs in results.items()]
    picture = arguments.chart or arguments.results.with_suffix(".png")
    chart.draw(results, picture)
    print(f"\nThe chart is in {picture}.")
    if not all(agreements):
        sys.exit("The posteriors disagree.")


if __name__ == "__main__":
    main()
