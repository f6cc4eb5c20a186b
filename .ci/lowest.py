"""Print the run-time and plotting dependencies, each pinned at its declared lower bound."""

import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
for requirement in project["dependencies"] + project["optional-dependencies"]["plot"]:
    name, bound = requirement.split(">=")
    print(f"{name}=={bound}")
