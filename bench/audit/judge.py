"""Run a design, and say whether it is right.

Each error is measured in the sds that its own interval implies, so a right answer has errors of
mean zero and spread one, of which 95% are under 1.96. A *cell* is one kind of answer in one design.
A few replicates screen all cells, and a design gets fresh ones for as long as any is in doubt.
"""

import tempfile
import time
import traceback
import warnings
import zlib
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path

import numpy as np
from scipy import stats
from scipy.special import bdtrc

from bench.audit.designs import FAMILIES, SURVIVAL
from bench.audit.references import disagreements
from bench.audit.regression import MultitaskStudy, NetworkStudy, RegressionStudy
from bench.audit.study import NORMAL_END, Coding
from bench.audit.survival import SurvivalStudy
from leapnet import load

# The replicates at each look.
LOOKS = (8, 16, 32)
# What is still right: a bias of so many sds, and such a share of intervals that miss.
BIAS, MISSES = 0.25, 0.07
# A cell is in doubt below the first p-value. It fails below the second, which allows for 800 cells.
SUSPECT, FAILS = 0.01, 0.05 / 800
_LARGEST_SCORE = 4
# The mean of these is seldom near the truth, even if they are right. Only their misses count.
_SKEWED = ("sds", "unseen")
# In sds: how far another way to write a study may move an answer; with gaps, in one pair of fits.
_SAME, _SAME_WITH_GAPS, _REFITS = 0.2, 0.6, 6
_USUAL_SDS = {"curves": 0.02, "plots": 0.2}  # for point estimates, which have none


def study_of(design, number, seed=0):
    """Simulate one of a design's replicates. All methods get the same."""
    kind = MultitaskStudy if design.outcome == "multitask" else NetworkStudy
    kind = RegressionStudy if design.outcome in FAMILIES else kind
    kind = SurvivalStudy if design.outcome in SURVIVAL else kind
    key = zlib.crc32(design._replace(method="mcmc").name.encode())
    return kind(design, np.random.default_rng([seed, key, number]))


def errors_of(answers):
    """Return each quantity's error, the sd that its interval implies, and whether that holds it."""
    found = {}
    for kind, label, truth, estimate, ends in answers:
        parts = np.broadcast_arrays(*map(np.ravel, (truth, estimate, *(ends or [np.nan] * 2))))
        for k, (true, own, lower, upper) in enumerate(zip(*parts, strict=True)):
            if ends is not None and lower == upper == own and abs(own - true) < 1e-9:
                continue  # such as the chance of a state that cannot be reached
            sd = max(upper - own if true > own else own - lower, 1e-12) / NORMAL_END
            covers = np.nan if ends is None else float(lower <= true <= upper)
            name = kind, label + f" [{k}]" * (len(parts[0]) > 1)
            found[name] = (
                float(own - true) * (covers != 1 or kind not in _SKEWED),
                float(sd),
                covers,
            )
    return found


def scores_of(rows):
    """Return one quantity's errors in sds. Without intervals, the replicates give the sd."""
    errors, sds, covers = np.transpose(rows)
    sds = np.where(np.isnan(covers), np.nanstd(errors) + 1e-12, sds)
    return np.nan_to_num(errors / sds, nan=_LARGEST_SCORE).clip(-_LARGEST_SCORE, _LARGEST_SCORE)


def coverage(rows):
    """Return the number of intervals that missed, and of all."""
    covers = np.transpose(rows)[2]
    return int(np.sum(covers == 0)), int(np.isfinite(covers).sum())


def p_value(rows, bias=BIAS, misses=MISSES):
    """Return the chance that a right quantity looks as bad, in its bias or in its coverage."""
    scores, (n_missed, count) = scores_of(rows), coverage(rows)
    excess = (abs(scores.mean()) - bias) * np.sqrt(len(scores)) / max(scores.std(), 1)
    of_bias = 2 * (stats.norm.sf(excess) if count else stats.t.sf(excess * 0.9, len(scores)))
    return float(min(of_bias, bdtrc(n_missed - 1, count, misses) if n_missed else 1.0))


def cell_p_value(cell, bias=BIAS, misses=MISSES):
    """Return that of a cell's worst quantity, or of the spread of all, which may be correlated."""
    worst = min(p_value(rows, bias, misses) for rows in cell.values()) * np.sqrt(len(cell))
    count = max(map(len, cell.values()))
    whole = [scores_of(rows) for rows in cell.values() if coverage(rows)[1] == count]
    if not (scores := np.clip(whole, -3, 3)).any():
        return worst
    moments = scores @ scores.T
    df = count * moments.trace() ** 2 / np.square(moments).sum()
    allowed = (NORMAL_END / stats.norm.isf(misses / 2)) ** 2
    return min(worst, stats.chi2.sf(df * np.mean(scores**2) / allowed, df))


def audit(design, seed=0, looks=LOOKS):
    """Return a design's record: plain values, for a file."""
    record = {"design": design.name, "broken": [], "refused": Counter(), "replicates": 0}
    started, cells = time.process_time(), defaultdict(lambda: defaultdict(list))
    with warnings.catch_warnings(record=True, action="always") as caught:
        record["broken"] += _attempt(record, partial(broken_identities, design, seed)) or []
        record["warnings"] = Counter(str(warning.message)[:100] for warning in caught)
        for total in looks:
            for number in range(record["replicates"] + 1, total + 1):
                found = _attempt(record, partial(_replicate, design, number, seed)) or {}
                for (kind, label), own in found.items():
                    cells[kind][label].append(own)
            # The first look allows for nothing, so that it lets little pass.
            allowed = (BIAS, MISSES) if record["replicates"] else (0, 0.05)
            record["replicates"] = total
            if not any(
                cell_p_value(cell, *allowed) < SUSPECT and cell_p_value(cell) >= FAILS
                for cell in cells.values()
            ):
                break
    return record | {"cells": cells, "seconds": time.process_time() - started}


def failures(record, level=FAILS):
    """Return what fails in a design. A cell is told by its worst quantity."""
    found = list(dict.fromkeys(record["broken"]))
    for kind, cell in record["cells"].items():
        if cell_p_value(cell) < level:
            label, rows = min(cell.items(), key=lambda pair: p_value(pair[1]))
            n_missed, count = coverage(rows)
            covered = f", covered {1 - n_missed / count:.0%}" if count else ""
            found.append(f"{kind}: {label} (bias {scores_of(rows).mean():+.1f}{covered})")
    return found


def broken_identities(design, seed=0):
    """Return the identities that one study of a design breaks."""
    study = study_of(design, 0, seed)
    model, broken = study.fit(study.table, 0), []
    for name, found, wanted, tolerance in study.identities(model):
        if not (gap := np.abs(np.subtract(found, wanted)).max(initial=0)) <= tolerance:
            broken.append(f"identity: {name} (off by {gap:.2g})")
    broken += disagreements(study, model) if not seed else []
    before = study.fingerprint(model, Coding())
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder) / "model")
        # A file holds an interaction's means at some values, and the line between them.
        if not np.abs(_moves(before, study.fingerprint(load(path), Coding()))).max() < _SAME:
            broken.append("identity: saving and loading")
    return broken + [f"identity: {name}" for name in _changed_by_recoding(study, before)]


def _changed_by_recoding(study, before):
    """Refit with all changes at once, and only if that shows anything with each alone."""
    design, table = study.design, study.table
    changes = ["row order", "labels", "units"] + ["splitting"] * hasattr(study, "split")
    plain = {0: before}

    def refitted(changes, seed, table=table):
        # A real target's offset would have to change too.
        is_scaled = "units" in changes and (design.term != "offset" or design.outcome in SURVIVAL)
        coding = Coding("labels" in changes, "units" in changes, 30.4 if is_scaled else 1.0)
        table = study.split(table) if "splitting" in changes else table
        table = table.sample(frac=1, random_state=0) if "row order" in changes else table
        return study.fingerprint(study.fit(coding(table), seed, coding), coding)

    def moved_by(changes):
        def moves(seed):
            if seed not in plain:
                plain[seed] = refitted([], seed)
            return _moves(plain[seed], refitted(changes, seed))

        return _is_moved(moves, _SAME if design.gaps == "none" else _SAME_WITH_GAPS)

    found = []
    if moved_by(changes):
        found = [change for change in changes if moved_by([change])] or ["all recodings at once"]
    # Whole weights count rows, unless they are taken for sampling weights or refused.
    may_count = design.outcome in (*FAMILIES, "right", "causes", "interval")
    if may_count and design.weights == design.gaps == "none" and "id" not in table:
        counts = np.random.default_rng(0).choice([0, 1, 1, 2, 3], len(table))
        counts[[0, -1]] = counts[table["f"] == "c"] = 2
        sides = table.loc[table.index.repeat(counts)], table.assign(w=counts)
        if _is_moved(lambda seed: _moves(*(refitted([], seed, side) for side in sides)), _SAME):
            found.append("weights that count rows")
    return found


def _is_moved(moves, screen):
    """Tell a real move from Monte Carlo error, by more seeds if the first shows one."""
    if np.abs(moves(0)).max() < screen:
        return False
    each = np.array([moves(seed) for seed in range(1, _REFITS + 1)])
    error = each.std(axis=0, ddof=1) / np.sqrt(_REFITS)
    return not (np.abs(each.mean(axis=0)) < _SAME + 4 * error).all()


def _moves(before, after):
    """Return the changes in estimates, in sds, and in the logs of the intervals' widths."""
    moves = []
    for old, new in zip(before, after, strict=True):
        if old.ends is None:
            moves.append((new.estimate - old.estimate) / _USUAL_SDS[old.kind])
            continue
        first, second = (np.subtract(*own.ends[::-1]) + 1e-4 for own in (old, new))
        moves += [(new.estimate - old.estimate) / first * 2 * NORMAL_END, np.log(second / first)]
    return np.concatenate([np.ravel(own) for own in moves])


def _replicate(design, number, seed):
    study = study_of(design, number, seed)
    if design.outcome in SURVIVAL + FAMILIES:  # The posterior is the same, in a third of the time.
        study.run_options = {"n_draws": 200}
    return errors_of(study.answers(study.fit(study.table, number)))


def _attempt(record, work):
    """Do some work. A ValueError that the product raises itself is a refusal, and others fail."""
    try:
        return work()
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        is_own = "leapnet" in Path(frame.filename).parts[-5:-1] and frame.line.startswith("raise")
        if type(error) is ValueError and is_own:
            record["refused"][str(error)] += 1
        else:
            place = f"{Path(frame.filename).name}:{frame.lineno}"
            record["broken"].append(f"{type(error).__name__} at {place}: {error}")
        return None
