from leapnet._families.family_tiles import TileFamily

LOG_SIZE: tuple[float, float]

class CountTiles(TileFamily):
    def __new__(cls, n_targets: int, is_dispersed: bool) -> CountTiles: ...
