from leapnet._typing import Floats

def column_range(matrix: Floats, weight: Floats | None) -> tuple[Floats, Floats]: ...
def column_moment(
    matrix: Floats,
    weight: Floats | None,
    power: int,
    origin: Floats | float = ...,
    unit: Floats | float = ...,
) -> Floats: ...
def standardise(matrix: Floats, center: Floats, scale: Floats) -> None: ...
