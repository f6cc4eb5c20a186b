import numpy as np
from numpy.typing import NDArray

from leapnet._typing import Floats

class ScoreMoments:
    def __init__(self, deviations: Floats) -> None: ...
    def __call__(self, inputs: NDArray[np.float32]) -> Floats: ...
