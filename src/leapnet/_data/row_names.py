"""What the user calls the rows of a table."""

from typing import Any

import numpy as np
from narwhals.dependencies import is_pandas_like_dataframe

from leapnet._typing import Booleans, Integers


def row_names(X: Any, kept: Booleans, rows: Integers) -> dict[str, str]:
    """Return the index labels, or else the positions in ``X``, of some of the rows that were kept.

    The keys are ``rows`` as text, which is how files hold them.
    """
    positions = np.flatnonzero(kept)[rows]
    labels = (X.index[positions] if is_pandas_like_dataframe(X) else positions).tolist()
    return {
        str(row): repr(label) if isinstance(label, str) else str(label)
        for row, label in zip(rows, labels, strict=True)
    }
