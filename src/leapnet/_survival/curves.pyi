from leapnet._typing import Floats, Integers

class Curves:
    def __init__(
        self,
        risk: Floats,
        rates: Floats,
        stratum: Integers,
        by_wave: Floats,
        waves: Floats,
        edges: Floats,
        given: Floats,
    ) -> None: ...
    def mean_survival(self, times: Floats) -> Floats: ...
    def restricted_means(self, horizons: Floats) -> Floats: ...
