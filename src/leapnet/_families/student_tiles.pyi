from leapnet._families.family_tiles import TileFamily

LOG_SCALE_FALL: float
LOG_SCALE_RISE: float
SCATTER_FREEDOM: float
LOG_EXCESS_FREEDOM: tuple[float, float]

class ScaledTiles(TileFamily):
    def __new__(
        cls, n_targets: int, is_student: bool, varies: bool, rise: float = ..., gap: int = ...
    ) -> ScaledTiles: ...
