"""Time survival formulas, interval censoring and competing risks on one core, against peers."""

import argparse
import sys

from bench.terms import measures
from bench.timing import processor, use_one_core


def main():
    others = {"mgcv": measures.mgcv, "causes": measures.causes}
    parts = [*measures.PEERS, *others]
    parser = argparse.ArgumentParser(prog="python -m bench.terms", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--core", type=int, help="by default the last")
    parser.add_argument("--draws", type=int, default=5000, help="a NumPyro chain's, for agreement")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--agreement", action="store_true", help="compare long runs' posteriors")
    mode.add_argument("--search", action="store_true", help="try the peers' other settings")
    options = parser.parse_args()
    if (options.agreement or options.search) and not measures.PEERS.keys() & set(options.only):
        parser.error(f"--agreement and --search need one of {', '.join(measures.PEERS)}")

    use_one_core(options.core)
    print(f"One core of {processor()}", flush=True)
    checks = []
    for name in options.only:
        if name in others:
            if not (options.agreement or options.search):
                checks.append(others[name](options.seeds))
        elif options.agreement:
            checks.append(measures.agreement(name, options.draws))
        else:
            checks.append(
                (measures.search if options.search else measures.speed)(name, options.seeds)
            )
    return 0 if all(checks) else 1


if __name__ == "__main__":
    sys.exit(main())
