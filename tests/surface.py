"""List the public names with their signatures: ``python -m tests.surface > tests/surface.json``."""

import importlib
import inspect
import json

MODULES = (
    "",
    "datasets",
    "exceptions",
    "metrics",
    "plots",
    "priors",
    "results",
    "samplers",
    "sweep",
)


def signature(function):
    """Return each parameter as "name=default", marked by its kind."""
    marks = {"KEYWORD_ONLY": "keyword ", "VAR_POSITIONAL": "*", "VAR_KEYWORD": "**"}
    return [
        marks.get(p.kind.name, "") + p.name + ("" if p.default is p.empty else f"={p.default!r}")
        for p in inspect.signature(function).parameters.values()
    ]


def members(name, value):
    """Return a name's entry and those of its methods and properties that leapnet defines."""
    if inspect.isfunction(value):
        return {name: signature(value)}
    found = {name: None}
    own = [cls for cls in getattr(value, "__mro__", ()) if cls.__module__.startswith("leapnet")]
    options = set(value().get_params(deep=False)) if hasattr(value, "fit") else set()
    for key in {
        key for cls in own for key in vars(cls) if not key.startswith(("_", "set_"))
    } - options:
        member = inspect.getattr_static(value, key)
        member = getattr(member, "fn", getattr(member, "__func__", member))
        found[f"{name}.{key}"] = signature(member) if inspect.isfunction(member) else None
    if hasattr(value, "get_params") or name.endswith((".Sweep", ".Summary")):
        found[name] = signature(value)
    return found


def surface():
    found = {}
    for module in (importlib.import_module(f"leapnet.{name}".rstrip(".")) for name in MODULES):
        for name in module.__all__:
            found |= members(f"{module.__name__}.{name}", getattr(module, name))
    return dict(sorted(found.items()))


if __name__ == "__main__":
    lines = [f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in surface().items()]
    print("{\n" + ",\n".join(lines) + "\n}")
