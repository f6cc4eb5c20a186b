from leapnet._survival.predicting.over_draws import Reduction
from leapnet._survival.predicting.row_hazard import RowHazard
from leapnet._typing import Booleans, Floats, Integers

class Curves(RowHazard):
    def survival(
        self, times: Floats, reduction: Reduction, known: Floats | None = None
    ) -> Floats: ...
    def hazards(
        self, times: Floats, reduction: Reduction, cause: int | None = None, logs: bool = False
    ) -> Floats: ...
    def areas(self, times: Floats, reduction: Reduction, cause: int | None = None) -> Floats: ...
    def medians(self, reduction: Reduction) -> Floats: ...
    def log_likelihoods(
        self,
        stop: Floats,
        exit: Floats,
        event: Booleans,
        cause: Integers | None,
        upper: Floats | None,
        reduction: Reduction,
    ) -> Floats: ...
