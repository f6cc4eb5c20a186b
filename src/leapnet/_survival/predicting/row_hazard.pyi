from leapnet._typing import Floats

class RowHazard:
    def __init__(
        self,
        log_risk: Floats,
        level: Floats,
        rates: Floats,
        before: Floats,
        by_function: Floats,
        time_basis: Floats,
        edges: Floats,
        given: Floats,
    ) -> None: ...
