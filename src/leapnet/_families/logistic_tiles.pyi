from leapnet._families.family_tiles import TileFamily

MOST_LEVELS: int

class BinomialTiles(TileFamily): ...

class OrdinalTiles(TileFamily):
    def __new__(cls, n_levels: int) -> OrdinalTiles: ...
