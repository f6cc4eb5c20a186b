"""Audit the defaults: bias, coverage and identities, in designs that hold every pair of settings.

    python -m bench.audit [--jobs 2] [--write]      the whole; it resumes from --folder
    python -m bench.audit causes,ties=heavy         some designs, which may be new ones
    python -m bench.audit --planted                 show that known faults are caught
    python -m bench.audit --with-r                  compute R's figures again

The status is 1 if anything fails.
"""

import argparse
import json
import sys
from pathlib import Path

from joblib import Parallel, delayed

from bench.audit import references, report
from bench.audit.designs import FACTORS, Design, all_designs
from bench.audit.judge import audit, failures, study_of
from bench.audit.planted import FAULTS, caught


def recorded(design, folder, seed):
    """Return a design's record, from its file if it has one."""
    path = folder / f"{design.name}.json"
    if not path.exists():
        record = audit(design, seed)
        path.with_suffix(".part").write_text(json.dumps(record))
        path.with_suffix(".part").replace(path)
        print(f"{record['seconds']:4.0f} s  {design.name}", file=sys.stderr, flush=True)
    return json.loads(path.read_text())


def main():
    settings = "; ".join(f"{factor}: {', '.join(levels)}" for factor, levels in FACTORS.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=settings, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("designs", nargs="*", type=Design.named, help="by default all")
    parser.add_argument("--folder", type=Path, default=Path("build/audit"), help="for the results")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--write", action="store_true", help="put the table in docs/accuracy.md")
    parser.add_argument("--planted", action="store_true")
    parser.add_argument("--with-r", action="store_true")
    given = parser.parse_args()
    if given.write and given.designs:
        parser.error("--write needs the whole audit")
    if given.with_r:
        return references.compute([study_of(design, 0) for design in all_designs()])
    if given.planted:
        findings = Parallel(given.jobs)(delayed(caught)(name, given.seed) for name in FAULTS)
        for name, finding in zip(FAULTS, findings, strict=True):
            print(f"{name}: {finding or 'NOT CAUGHT'}")
        return int(not all(findings))
    (folder := given.folder / f"seed-{given.seed}").mkdir(parents=True, exist_ok=True)
    designs = given.designs or all_designs()
    records = Parallel(given.jobs)(delayed(recorded)(one, folder, given.seed) for one in designs)
    print(report.details(records), report.table(records), sep="\n\n")
    if given.write:
        report.write(records)
    return int(any(map(failures, records)))


if __name__ == "__main__":
    sys.exit(main())
