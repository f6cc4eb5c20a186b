"""ArviZ's judgement of a run, so that no sampler grades itself."""

import warnings

with warnings.catch_warnings(action="ignore", category=FutureWarning):
    import arviz


def per_quantity(diagnostic, draws, **options):
    """Apply "ess", "rhat" or "mcse" to each quantity of (chain, draw, quantity) draws."""
    return getattr(arviz, diagnostic)(arviz.convert_to_dataset(draws), **options)["x"].values


def bulk_ess(draws):
    return per_quantity("ess", draws, method="bulk")
