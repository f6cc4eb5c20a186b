"""The parts of the page that lie between ``<!-- NAME -->`` and ``<!-- end -->``."""

import re

from bench.performance.running import SECTIONS


def filled(text, results):
    """Return the page with every marked part written anew."""
    parts = {title: table(section, results.records) for title, section in SECTIONS.items()}
    for title, part in (parts | {"machine": machine_line(results)}).items():
        marked = re.compile(f"<!-- {title} -->.*?<!-- end -->", re.DOTALL)
        if len(found := marked.findall(text)) != 1:
            raise ValueError(f"The page must have one part marked <!-- {title} -->.")
        text = text.replace(found[0], f"<!-- {title} -->\n\n{part}\n\n<!-- end -->")
    return text


def table(section, records):
    blank = ["not measured"] + [""] * (len(section.HEADER) - 2)
    head, *rows = [section.HEADER] + [
        [label, *(section.cells(records[name]) if name in records else blank)]
        for name, (label, *_) in section.CASES.items()
    ]
    lines = [f"| {' | '.join(row)} |" for row in (head, *rows)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]])


def machine_line(results):
    versions = {"leapnet": results.machine["leapnet"]}
    for record in results.records.values():
        versions |= record.get("versions", {})
    hardware = "Measured on {processor}, with {cores} cores and {simd}.".format(**results.machine)
    return f"{hardware}\nVersions: {', '.join(map(' '.join, versions.items()))}."
