"""Fit sklearn-contrib-bde, in an environment of its own: ``python bde_peer.py TABLE.npz STEPS``.

It prints a line of JSON for each number of steps. The network is that of bde's own benchmark on
airfoil. JAX compiles anew in every fit, so the time of a fit of a few steps is taken off.
"""

import json
import sys
import time

import numpy as np
from bde import BdeRegressor


def fit(data, n_steps):
    model = BdeRegressor(
        n_members=8,
        hidden_layers=[16] * 4,
        epochs=max(n_steps // 10, 2),
        patience=20,
        warmup_steps=n_steps * 4 // 5,
        n_samples=n_steps // 5,
        n_thinning=max(n_steps // 625, 1),
    )
    started = time.process_time()
    model.fit(data["X"], data["y"])
    seconds = time.process_time() - started
    return seconds, [np.asarray(v).tolist() for v in model.predict(data["new"], mean_and_std=True)]


if __name__ == "__main__":
    arrays = dict(np.load(sys.argv[1]))
    compiling = min(fit(arrays, n_steps)[0] for n_steps in (60, 70))
    for steps in sys.argv[2:]:
        total, (mean, sd) = fit(arrays, int(steps))
        print(json.dumps({"seconds": total - compiling, "mean": mean, "sd": sd}), flush=True)
