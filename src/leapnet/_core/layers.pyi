from collections.abc import Sequence

class Layers:
    def __new__(cls, sizes: Sequence[int]) -> Layers: ...
