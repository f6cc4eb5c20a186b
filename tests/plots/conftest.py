import io

import pytest
from matplotlib.figure import Figure


@pytest.fixture
def ax():
    """Give an Axes, and afterwards check that what was drawn on it can be rendered."""
    figure = Figure(figsize=(4, 3), dpi=30)
    yield figure.subplots()
    figure.savefig(io.BytesIO())
