"""Fail if the installed leapnet needs more gradients, or more time than a base commit.

    python -m bench.gate
    python -m bench.gate --only times --plant 1.5
    python -m bench.gate --only times --repeat 10

bench/README.md describes the rule.
"""

# Workers import this module before they choose their leapnet, so nothing here may import it early.

import argparse
import contextlib
import itertools
import math
import sys

from bench.gate import base, decision, worker

_SECONDS_PER_TIMING = 0.015


def parse_arguments(names):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--only", choices=("counts", "times"))
    add("--base", help=f"default: the merge base with main or, on main, {base.PIN.name}")
    add("--cases", nargs="+", choices=names, default=names)
    add("--rounds", type=int, default=18, help="the most paired timings of a case in an attempt")
    add("--repeat", type=int, default=1, help="make the whole comparison this many times")
    add("--plant", type=float, default=1.0, help="slow the head by this factor, to try the gate")
    arguments = parser.parse_args()
    if arguments.rounds < decision.LEAST_ROUNDS or min(arguments.repeat, arguments.plant) < 1:
        parser.error(f"--rounds must be at least {decision.LEAST_ROUNDS}, the others at least 1.")
    return arguments


def time_case(name, processes, arguments):
    """Return each role's times, or None if the base cannot run the case."""
    seconds = processes["head"].submit(worker.prepare, name).result()
    for role in ("base", "control"):
        if error := processes[role].submit(worker.prepare, name).exception():
            print(f"{name:28}the base cannot run this case: {error!r}")
            return None
    n_calls = math.ceil(_SECONDS_PER_TIMING / seconds)
    times = {role: [] for role in processes}
    orders = itertools.cycle(itertools.permutations(processes))
    for n_done, order in enumerate(itertools.islice(orders, arguments.rounds), start=1):
        for role in order:
            slowdown = arguments.plant if role == "head" else 1.0
            times[role].append(
                processes[role].submit(worker.measure, name, n_calls, slowdown).result()
            )
        is_time_to_look = n_done % decision.LEAST_ROUNDS == 0
        if is_time_to_look and decision.is_clearly_fine(times["base"], times["head"]):
            break
    return times


def attempt(names, base_folder, arguments):
    """Return each case's verdict. The processes are new, as one's memory layout can bias it."""
    folders, verdicts = {"base": base_folder, "control": base_folder, "head": None}, {}
    with contextlib.ExitStack() as stack:
        processes = {role: stack.enter_context(worker.start(f)) for role, f in folders.items()}
        for name in names:
            verdicts[name] = decision.INCONCLUSIVE
            if times := time_case(name, processes, arguments):
                head, control, verdicts[name] = decision.compare(**times)
                print(f"{name:28}{_show(head)}{_show(control)}{verdicts[name]}", flush=True)
    return verdicts


def _show(ratio):
    return f"{ratio.median:.2f} ({ratio.low:.2f} to {ratio.high:.2f})".ljust(24)


def compare_times(base_folder, arguments):
    """Try each case until it is decided, and return whether none is slower."""
    print(f"\n{'':28}{'head over base':24}control over base")
    history = {name: [] for name in arguments.cases}
    while pending := [name for name, seen in history.items() if not decision.conclude(seen)]:
        for name, verdict in attempt(pending, base_folder, arguments).items():
            history[name].append(verdict)
    outcomes = {}
    for name, verdicts in history.items():
        outcomes.setdefault(decision.conclude(verdicts), []).append(name)
    for outcome, names in outcomes.items():
        print(f"{outcome}: {len(names) if outcome == decision.PASSED else ', '.join(names)}")
    return decision.FAILED not in outcomes


def check_times(arguments):
    commit = base.choose(arguments.base)
    if base.has_same_sources(commit):
        print(f"The base {commit[:10]} has these same sources, so one build serves as both.")
        folder = None
    else:
        print(f"The base is {commit[:10]}.")
        folder = base.build(commit)
    passes = [compare_times(folder, arguments) for _ in range(arguments.repeat)]
    print(f"\n{sum(passes)} of {len(passes)} comparisons found no slowdown.")
    return all(passes)


def main():
    from bench.cases import CASES
    from bench.gate.counts import COUNTS

    arguments, checks = parse_arguments(list(CASES)), []
    if arguments.only != "times":
        checks += [count() for count in COUNTS]
    if arguments.only != "counts":
        checks.append(check_times(arguments))
    if not all(checks):
        sys.exit("The speed gate failed.")


if __name__ == "__main__":
    main()
