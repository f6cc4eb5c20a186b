"""Effective samples per second on one core: leapnet against NumPyro, nutpie and CmdStan.

    python -m bench.peers --data FOLDER
    python -m bench.peers --report

Every run is appended to the results file as it finishes, and the report uses the latest run of
each workload, sampler and seed there. bench/README.md has the accounting.
"""

import argparse
import json
import sys
from pathlib import Path

from bench import workloads
from bench.peers import report
from bench.peers.models import peer_model
from bench.peers.samplers import SAMPLERS, Length, has_cmdstan
from bench.timing import processor, use_one_core

# A peer spends 2/7 of its iterations on warm-up, however long it runs.
_WARMUP_PER_DRAW = 0.4
# The peers' draws per chain, their tree depth, and the number of seeds.
_DEFAULTS = {
    "S1": (1000, 10, 5),
    "S2": (1000, 10, 3),
    "R1": (500, 10, 3),
    "R1-warm": (500, 10, 3),
    "R2": (500, 8, 1),
    "R2-warm": (500, 8, 1),
}


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--data", type=Path, help="the folder with the data of R1 and R2")
    add("--workloads", nargs="+", choices=workloads.NAMES, default=workloads.NAMES)
    add("--samplers", nargs="+", choices=SAMPLERS, help="default: all, CmdStan if installed")
    add("--seeds", nargs="+", type=int, help="the seeds themselves; default: by workload")
    add("--draws", type=int, help="a peer's draws per chain; default: by workload")
    add("--warmup", type=int, help=f"a peer's warm-up; default: {_WARMUP_PER_DRAW} of its draws")
    add("--max-depth", type=int, help="a peer's tree depth; default: by workload")
    add("--core", type=int, help="the core to run on; default: the last")
    add("--results", type=Path, default=Path("build/peers.jsonl"))
    add("--chart", type=Path, help="default: the results file, ending in .png")
    add("--report", action="store_true", help="run nothing, and report on the results file")
    return parser.parse_args()


def measure(name, workload, samplers, arguments):
    """Yield one record for each run of one workload."""
    n_draws, max_depth, n_seeds = _DEFAULTS[name]
    n_draws = arguments.draws or n_draws
    n_warmup = arguments.warmup or round(_WARMUP_PER_DRAW * n_draws)
    length, model = (
        Length(n_warmup, n_draws, arguments.max_depth or max_depth),
        peer_model(workload),
    )
    print(f"{name}: compiling; the peers run {length}", flush=True)
    compiled = [(sampler, SAMPLERS[sampler](model, length)) for sampler in samplers]
    for turn, seed in enumerate(arguments.seeds or range(n_seeds)):
        # Each seed reverses the order, so that a drift in the machine's speed favours no sampler.
        for sampler, sample in compiled[:: -1 if turn % 2 else 1]:
            record = {"workload": name, "sampler": sampler, "seed": seed, "processor": processor()}
            record["length"] = None if sampler == "leapnet" else length._asdict()
            yield record | report.summarise(sample(seed), workload)


def run(arguments):
    use_one_core(arguments.core)
    samplers = arguments.samplers or list(SAMPLERS)
    if "cmdstan" in samplers and not has_cmdstan():
        if arguments.samplers:
            sys.exit("CmdStan was not found; bench/README.md says how to install it.")
        print("CmdStan was not found, so it is left out.")
        samplers.remove("cmdstan")
    chosen = {name: workloads.load(name, arguments.data) for name in arguments.workloads}
    arguments.results.parent.mkdir(parents=True, exist_ok=True)
    for name, workload in chosen.items():
        for record in measure(name, workload, samplers, arguments):
            with arguments.results.open("a") as file:
                print(json.dumps(record), file=file)
            print(report.describe_run(record), flush=True)


def main():
    arguments = parse_arguments()
    if not arguments.report:
        run(arguments)
    elif not arguments.results.exists():
        sys.exit(f"There are no results in {arguments.results}.")
    results = report.read(arguments.results, arguments.workloads)
    if not results:
        sys.exit(f"{arguments.results} has no runs of these workloads.")
    agreements = [report.print_workload(name, runs) for name, runs in results.items()]
    chart = arguments.chart or arguments.results.with_suffix(".png")
    report.draw_chart(results, chart)
    print(f"\nThe chart is in {chart}.")
    if not all(agreements):
        sys.exit("The posteriors disagree.")


if __name__ == "__main__":
    main()
