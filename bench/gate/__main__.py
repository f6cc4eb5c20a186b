"""Fail if the working tree needs more instructions or gradients than each case's base.

    python -m bench.gate
    python -m bench.gate move
    python -m bench.gate move --cases default_cox --reason "It now checks for ties."
    python -m bench.gate plant

The working tree must be installed. bench/README.md describes the rules.
"""

import argparse
import fnmatch
import sys
import tempfile
from pathlib import Path

from bench.cases import CASES, GRADIENTS, INSTRUCTIONS
from bench.gate import accuracy, bases, versions
from bench.gate.counting import compare
from bench.gate.decision import CHEAPER, DEARER, FAILURES, GATE, MOVE, STALE
from bench.gate.planted import CHANGES


def parse_arguments():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("action", nargs="?", choices=("check", "move", "plant"), default="check")
    add("--cases", nargs="+", metavar="NAME", help="names, or patterns such as 'default_*'")
    add("--only", choices=(INSTRUCTIONS, GRADIENTS))
    add("--base", help="check: a commit to compare with, in place of the cases' own bases")
    add("--reason", help="move: why these cases may be dearer")
    add("--changes", nargs="+", choices=CHANGES, default=list(CHANGES), help="plant: which")
    arguments = parser.parse_args()
    if arguments.base and arguments.action != "check":
        parser.error("--base is only for a check.")
    if arguments.reason and (arguments.action != "move" or not arguments.cases):
        parser.error("--reason is for moving the bases of the cases that --cases names.")
    names = [name for name, case in CASES.items() if arguments.only in (None, case.measure)]
    patterns = arguments.cases or ["*"]
    for pattern in patterns:
        if not fnmatch.filter(names, pattern):
            parser.error(f"No case matches {pattern}. Choose from: {' '.join(names)}")
    arguments.names = [name for name in names if any(fnmatch.fnmatch(name, p) for p in patterns)]
    return arguments


def _version(scratch, commit=None, change=None):
    folder = versions.export(Path(tempfile.mkdtemp(dir=scratch)), commit)
    if change:
        change.apply(folder)
    return versions.build(folder)


def _against(own_bases, rules, scratch):
    head, findings = _version(scratch), {}
    for commit in dict.fromkeys(base.commit for base in own_bases.values()):
        is_same = versions.has_same_sources(commit)
        print(f"\nAgainst {commit}{', which has these same sources' * is_same}", flush=True)
        carried = {name: base.carried for name, base in own_bases.items() if base.commit == commit}
        findings |= compare(head, head if is_same else _version(scratch, commit), carried, rules)
    return findings


def _with(verdicts, findings):
    return [name for name, finding in findings.items() if finding.verdict in verdicts]


def check(arguments, scratch):
    known = dict.fromkeys(CASES, bases.Base(arguments.base, "")) if arguments.base else bases.read()
    if new := [name for name in arguments.names if name not in known]:
        sys.exit(f"Give the new cases a base: python -m bench.gate move --cases {' '.join(new)}")
    findings = _against({name: known[name] for name in arguments.names}, GATE, scratch)
    print()
    is_right = [is_right() for is_right in ([] if arguments.cases else accuracy.CHECKS)]
    command = "python -m bench.gate move --cases"
    if cheaper := _with((CHEAPER, STALE), findings):
        print(f"\nKeep the gains, or a loss can hide under them:\n  {command}", *cheaper)
    if dearer := _with((DEARER,), findings):
        print(f"\nMend the losses, or accept them:\n  {command}", *dearer, "--reason WHY")
    return all(is_right) and not _with(FAILURES, findings)


def move(arguments, scratch):
    commit, known, refused = versions.committed_head(), bases.read(), []
    old = {name: known[name] for name in arguments.names if name in known}
    known |= {
        name: bases.Base(commit, "A new case.") for name in arguments.names if name not in old
    }
    for name, finding in _against(old, MOVE, scratch).items():
        if base := bases.moved(old[name], commit, finding, arguments.reason):
            known[name] = base
        else:
            refused.append(name)
    bases.write({name: known[name] for name in CASES if name in known})
    print(f"\n{len(arguments.names) - len(refused)} moved to {commit}. Commit {bases.FILE.name}.")
    if refused:
        print("Not moved without a --reason:", *refused)
    return not refused


def plant(arguments, scratch):
    """Judge changed copies of the working tree against it, and say if the gate told them apart."""
    base, as_expected = _version(scratch), []
    for title in arguments.changes:
        print(f"\nWith a change to: {title}", flush=True)
        change = CHANGES[title]
        names = [name for name in arguments.names if change.fails in (None, CASES[name].measure)]
        findings = compare(_version(scratch, change=change), base, dict.fromkeys(names, 1), GATE)
        failed = _with((DEARER,) if change.fails else FAILURES, findings)
        as_expected.append(bool(failed) == bool(change.fails))
        outcome = f"fails on {', '.join(failed)}" if failed else "passes"
        print(f"\nThe gate {outcome}, {'as it should' if as_expected[-1] else 'WRONGLY'}.")
    return all(as_expected)


def main():
    arguments = parse_arguments()
    action = {"check": check, "move": move, "plant": plant}[arguments.action]
    with tempfile.TemporaryDirectory() as scratch:
        if not action(arguments, scratch):
            sys.exit(f"bench.gate: the {arguments.action} failed.")


if __name__ == "__main__":
    main()
