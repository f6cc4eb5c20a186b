"""The largest networks that are accepted, checked before anything of their size is made."""

from leapnet._network.layers import Layout, Sizes
from leapnet._network.reading.targets import TargetEncoding

MOST_TARGETS = 2_000
# Where each draw, or each particle's chain, holds a matrix over all pairs of real targets.
MOST_PAIRED_TARGETS = 200
MOST_CLASSES = 2_000
MOST_UNITS, MOST_LAYERS = 10_000, 100
MOST_WEIGHTS = 5_000_000


def check_hidden(hidden: Sizes) -> None:
    """Refuse too many layers or units."""
    _check(len(hidden), MOST_LAYERS, "n_hidden has {} layers", "It lists the units of each layer.")
    _check(max(hidden, default=0), MOST_UNITS, "n_hidden has a layer of {} units", "Use fewer.")


def check_targets(n_columns: int) -> None:
    """Refuse too many columns of y."""
    remedy = "Fit them in groups, or check that y is not transposed."
    _check(n_columns, MOST_TARGETS, "y has {} columns", remedy)


def check_network(layout: Layout, targets: TargetEncoding, pairs_targets: bool) -> None:
    """Refuse too many classes, weights, or real targets under a full noise matrix."""
    remedy = "Merge rare classes or, if y is a measurement, fit it as a real target."
    _check(sum(map(len, targets.classes)), MOST_CLASSES, "y has {} classes", remedy)
    if pairs_targets:
        subject = "With full_noise=True or method='smc', y has {} real targets"
        remedy = "Use independent noise and another method, or fit them in groups."
        _check(len(targets.center), MOST_PAIRED_TARGETS, subject, remedy)
    subject = f"A {'-'.join(map(str, layout.sizes))} network has {{}} weights"
    _check(layout.n_weights, MOST_WEIGHTS, subject, "Use fewer units or inputs.")


def _check(count: int, limit: int, subject: str, remedy: str) -> None:
    if count > limit:
        raise ValueError(f"{subject.format(f'{count:,}')}, and the limit is {limit:,}. {remedy}")
