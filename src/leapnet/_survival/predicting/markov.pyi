from typing import Any

from leapnet._survival.predicting.over_draws import Reduction
from leapnet._typing import Floats

def aligned(values: Floats, dtype: str) -> Floats: ...
def occupancy(
    moves: Any,
    steps: Any,
    risks: Floats,
    rates: Floats,
    given: Floats,
    start: int,
    n: int,
    is_area: bool,
    reduction: Reduction,
) -> Floats: ...
