"""Read real tables as a fit would, and list every alarm about their numbers and labels.

Each column is read whole and in random halves, with the other half as new rows. Then codes for
"missing" are planted, to count how many are caught.
"""

import argparse
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from leapnet._data.features import Encoding

# Remarks on a table's layout, which are right wherever they are made.
EXPECTED = (
    "imputed",
    "Constant inputs",
    "Aliased",
    "identifier",
    "dates",
    "in all",
    "levels unseen",
)
PLANTED = [(code, share) for code in (999, -99, 9999) for share in (0.0, 0.05)]


def columns(folders: list[Path]) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield each column of each CSV file in the folders."""
    for path in sorted(path for folder in folders for path in folder.rglob("*.csv*")):
        table = pd.read_csv(path, low_memory=False)
        for name in table.columns[:100]:
            yield path.name, table[[name]].dropna()


def alarms(train: pd.DataFrame, new: pd.DataFrame) -> list[str]:
    """Return the refusal and the warnings that a fit and a prediction draw."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            Encoding.fit(train, unseen="average")[0].transform(new)
            found = []
        except ValueError as error:
            found = [f"refused: {error}"]
    found += [f"warned: {warning.message}" for warning in caught]
    return [text for text in found if not any(word in text for word in EXPECTED)]


def main() -> None:
    """Print the alarms, and the share of planted codes that is refused."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path, default=[Path("tests/clinical")])
    rng, tally = np.random.default_rng(0), Counter[object]()
    for file, column in columns(parser.parse_args().folders):
        if len(column) < 4:
            continue
        tally["columns"] += 1
        half = rng.permutation(len(column)) % 2 == 0
        if found := alarms(column, column) or alarms(column[half], column[~half]):
            print(f"{file}: {found[0][:170]}")
            continue
        values = column.iloc[:, 0].to_numpy()
        if (
            values.dtype.kind in "if"
            and len(values) >= 50
            and 0 <= values.min() < values.max() < 200
        ):
            tally["planted"] += 1
            for code, share in PLANTED:
                spoilt = column.astype(float)
                spoilt.iloc[: 1 + int(share * len(values))] = code
                tally[code, share] += any("refused" in text for text in alarms(spoilt, column))
    print(f"{tally['columns']} columns. Codes refused, in {tally['planted']} that lie in [0, 200):")
    for code, share in PLANTED:
        print(f"{code} in {f'{share:.0%} of rows' if share else 'one row'}: {tally[code, share]}")


if __name__ == "__main__":
    main()
