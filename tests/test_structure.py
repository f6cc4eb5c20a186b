"""The public surface, and the direction of imports."""

import json
import re
from pathlib import Path

import leapnet
from tests.surface import surface

TESTS = Path(__file__).parent
PACKAGE = TESTS.parent / "src" / "leapnet"

# A layer may import only from the layers before it.
LAYERS = [
    "_typing _version exceptions density",
    "_core",
    "_openmp",
    "_options _memory _threads",
    "_about _progress _io priors",
    "_data _model",
    "_families",
    "_results",
    "metrics datasets",
    "_mcmc",
    "samplers _contracts",
    "_approx _runs",
    "_additive",
    "_estimator",
    "_survival _network _multitask _regression",
    "_loading _own_density _stepping plots results",
    "sweep",
    "__init__ __main__",
]


def test_the_public_surface_is_the_pinned_one():
    """After a deliberate addition, write the file anew: see tests/surface.py."""
    assert surface() == json.loads((TESTS / "surface.json").read_text())


def test_every_released_call_still_binds():
    now = surface()
    for name, released in json.loads((TESTS / "surface-0.1.json").read_text()).items():
        assert name in now
        if released is not None:
            old, new = ([part.partition("=")[0] for part in s] for s in (released, now[name]))
            positional = [part for part in old if not part.startswith(("keyword", "**"))]
            assert new[: len(positional)] == positional and set(old) <= set(new), name
            required = {part for part in now[name] if "=" not in part}
            assert required <= set(released), name


def test_no_other_module_looks_public():
    modules = {
        path.name.partition(".")[0] for path in PACKAGE.iterdir() if not path.name.startswith("_")
    }
    assert modules - set(leapnet.__all__) == {"density", "py"}


def test_imports_run_one_way():
    level = {name: k for k, names in enumerate(LAYERS) for name in names.split()}
    pattern = re.compile(r"^\s*from leapnet(?:\.(\w+)[\w.]*)? c?import (\w+)", re.MULTILINE)
    sources = [
        path for path in PACKAGE.rglob("*.p[xy]*") if path.suffix != ".pyc" and path.stem != "py"
    ]
    assert len(sources) > 100
    for path in sources:
        own = path.relative_to(PACKAGE).parts[0].partition(".")[0]
        for module, name in pattern.findall(path.read_text()):
            other = module or name
            assert other == own or level[other] < level[own], f"{path} imports {other}"
