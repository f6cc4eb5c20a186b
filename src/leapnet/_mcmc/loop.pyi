from collections.abc import Callable, Iterable

from leapnet._core.linear import BlockMap
from leapnet._mcmc.chain import Chain, Update
from leapnet._typing import Floats

class Sequence(Update):
    def __init__(
        self, chain: Chain, updates: Iterable[Update], start: float, stop: float, repeats: int
    ) -> None: ...

class Annealing(Update):
    def __init__(self, chain: Chain, first_power: float) -> None: ...

class Callback(Update):
    def __init__(
        self, chain: Chain, function: Callable[[], object], errors: list[BaseException]
    ) -> None: ...

class Runner:
    def __new__(cls, sweep: Update, report: BlockMap | None) -> Runner: ...
    @property
    def sweep(self) -> Update: ...
    @property
    def width(self) -> int: ...
    def snapshot(self, row: Floats) -> None: ...
    def advance(self, n_sweeps: int, thin: int, records: Floats) -> None: ...
