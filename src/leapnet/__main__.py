"""A demonstration: ``python -m leapnet`` samples a survival model of the SUPPORT patients."""

import argparse
import textwrap
import time

from leapnet._survival.estimator import SurvivalNetwork
from leapnet.datasets import load_support

_TRAINING_SHARE = 0.75


def main(arguments: list[str] | None = None) -> None:
    """Fit most of the bundled patients, and score the rest."""
    parser = argparse.ArgumentParser(prog="python -m leapnet", description=main.__doc__)
    parser.add_argument("--method", default="mcmc", choices=list(SurvivalNetwork._methods))
    method = parser.parse_args(arguments).method

    support = load_support()
    split = int(_TRAINING_SHARE * len(support.time))  # the rows are in random order
    train = {name: column[:split] for name, column in support.columns.items()}
    test = {name: column[split:] for name, column in support.columns.items()}

    started = time.perf_counter()
    model = SurvivalNetwork(method=method, random_state=0).fit(train, time="time", event="event")
    seconds = time.perf_counter() - started

    print(model.summary())
    print(f"\nConcordance on {len(test['time']):,} held-out patients: {model.score(test):.3f}")
    print(f"Time to fit: {seconds:.2f} s\n")
    print(textwrap.fill(support.DESCR, 100))


if __name__ == "__main__":
    main()
