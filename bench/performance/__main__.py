"""Measure every figure of docs/performance.md, and write its tables and its chart.

    python -m bench.performance --data FOLDER               # all that is not measured yet
    python -m bench.performance --only cores T2             # these again

bench/README.md has the workloads and the accounting.
"""

import argparse
import sys
from pathlib import Path

from bench.performance import chart, page
from bench.performance.results import Plan, Results, this_machine
from bench.performance.running import SECTION_OF, SECTIONS, measure_all

ROOT = Path(__file__).parents[2]


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--data", type=Path, help="the folder with the mixed models' data")
    add(
        "--only",
        nargs="*",
        choices=[*SECTIONS, *SECTION_OF],
        metavar="NAME",
        help="measure these sections or cases again; with no name, only write the page: "
        + "; ".join(f"{title} ({' '.join(s.CASES)})" for title, s in SECTIONS.items()),
    )
    add("--fresh", action="store_true", help="forget the results so far")
    add("--quick", action="store_true", help="a trial on little data, written to build/quick")
    add("--search", action="store_true", help="first search again for the fastest peers")
    return parser.parse_args()


def main():
    arguments = parse_arguments()
    build = ROOT / "build" / ("quick" if arguments.quick else "")
    output = build if arguments.quick else ROOT / "docs"
    results = Results(build / "performance.json", this_machine(), arguments.fresh)
    if arguments.only is None:
        names = [name for name in SECTION_OF if name not in results.records]
    else:
        names = [name for name, title in SECTION_OF.items() if {name, title} & {*arguments.only}]
    print(f"Measuring {len(names)} of {len(SECTION_OF)} cases into {results.path}", flush=True)
    failed = measure_all(names, Plan(arguments.data, arguments.quick), arguments.search, results)
    if not results.records:
        sys.exit("Nothing is measured, so the page is left as it is.")
    text = page.filled((ROOT / "docs" / "performance.md").read_text(), results)
    (output / "performance.md").write_text(text)
    chart.draw(results.records, output / "speed.png")
    print(f"Wrote performance.md and speed.png in {output}")
    failed += [name for name, record in results.records.items() if record.get("objection")]
    if failed:
        sys.exit(f"These gave no new figure: {' '.join(failed)}")


if __name__ == "__main__":
    main()
