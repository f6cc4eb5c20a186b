"""The register of classes that may appear in a saved model or a checkpoint.

A fitted estimator holds only None, booleans, numbers, strings, lists, tuples, dicts, NumPy arrays
and instances of registered classes. Compiled objects are rebuilt from those when needed.
"""

from collections.abc import Callable
from typing import TypeVar

_Class = TypeVar("_Class", bound=type)

STORED_CLASSES: dict[str, type] = {}


def stored(name: str) -> Callable[[_Class], _Class]:
    """Register a dataclass, or a class with ``get_params``, under the name it has in files.

    The name and the fields are part of the file format: the class may move or be renamed, but a
    new field needs a default and any other change needs a migration.
    """

    def register(cls: _Class) -> _Class:
        STORED_CLASSES[name] = cls
        return cls

    return register
