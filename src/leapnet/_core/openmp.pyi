from collections.abc import Callable

HAS_OPENMP: bool

def on_team(function: Callable[[], object], n_threads: int) -> None: ...
