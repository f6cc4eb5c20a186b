"""A demonstration: ``python -m leapnet`` fits a survival formula to the SUPPORT patients."""

import argparse
import math
import textwrap
import time

from leapnet._results.summary import Summary
from leapnet._survival.estimator import SurvivalNetwork
from leapnet.datasets import load_support

_TRAINING_SHARE = 0.75
_FORMULA = "s(age) + sps + dz_lung_cancer + tv(dz_coma)"
# Maximum likelihood has no prior with which to smooth a term.
_LINEAR_FORMULA = "age + sps + dz_lung_cancer + dz_coma"
_DAYS = [3, 10, 30, 90, 365]
_PICTURE_WIDTH = 60


def main(arguments: list[str] | None = None) -> None:
    """Fit most of the bundled patients, show the effect of coma, and score the rest."""
    parser = argparse.ArgumentParser(prog="python -m leapnet", description=main.__doc__)
    parser.add_argument("--method", default="mcmc", choices=list(SurvivalNetwork._methods))
    method = parser.parse_args(arguments).method

    support = load_support()
    split = int(_TRAINING_SHARE * len(support.time))  # the rows are in random order
    train = {name: column[:split] for name, column in support.columns.items()}
    test = {name: column[split:] for name, column in support.columns.items()}

    formula = _LINEAR_FORMULA if method == "ml" else _FORMULA
    model = SurvivalNetwork(formula=formula, method=method, random_state=0)
    started = time.perf_counter()
    model.fit(train, time="time", event="event")
    print(f'formula="{formula}", fitted in {time.perf_counter() - started:.1f} s')
    print(model.summary())

    if hasattr(model, "posterior_"):
        print(f"\n{model.contrast(test, 'dz_coma', 0, 1, what='rmst', at=365)}")
        # Coma interacts with nothing, so one patient gives everyone's ratio.
        patient = {name: column[:1] for name, column in test.items()}
        ratios = model.contrast(patient, "dz_coma", 0, 1, what="hazard_ratio", at=_DAYS)
        print(f"\nHazard ratio of coma, with 95% intervals; | marks 1\n{_picture(ratios)}")
    print(f"\nConcordance on {len(test['time']):,} held-out patients: {model.score(test):.3f}")
    print(textwrap.fill(support.DESCR, 100))


def _picture(ratios: Summary) -> str:
    """Draw ratios and their intervals on a log scale, in text, which needs no matplotlib."""
    least, most = min(*ratios["lower"], 1), max(*ratios["upper"], 1)

    def place(ratio: float) -> int:
        return round(_PICTURE_WIDTH * math.log(ratio / least) / math.log(most / least))

    lines = []
    for day, lower, estimate, upper in zip(
        _DAYS, ratios["lower"], ratios["estimate"], ratios["upper"], strict=True
    ):
        marks = ["-" if place(lower) <= k <= place(upper) else " " for k in range(place(most) + 1)]
        marks[place(1)], marks[place(estimate)] = "|", "o"
        lines.append(f"day {day:3}  {''.join(marks)}  {estimate:.2f} ({lower:.2f} to {upper:.2f})")
    return "\n".join(lines)


if __name__ == "__main__":
    main()
