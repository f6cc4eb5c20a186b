"""Time method="map" to the penalised loss of scikit-learn's MLPRegressor, on concrete.

    python -m bench.map_speed --data FOLDER

Both fit the same tanh network with the same penalty to the standardised training rows of the
first split, on one thread. MLPRegressor runs L-BFGS until its own test stops it, or for
``--peer-iterations``. Each seed gives both one random start. leapnet's time is that of a whole
``fit``, input checks and error bars included, with ``max_iter`` set to the first iteration at which
its loss is no greater than the peer's. A start that settles in a worse local minimum is followed by
further starts, and all their time is counted.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPRegressor
from threadpoolctl import threadpool_limits

from bench.timing import against_target, best_time
from leapnet import NetworkRegressor

MOST_STARTS = 5


def training_rows(folder):
    table = np.loadtxt(folder / "concrete.csv", delimiter=",", skiprows=1)
    table = np.delete(table, np.loadtxt(folder / "concrete_test_rows.txt", dtype=int)[0], axis=0)
    table = (table - table.mean(axis=0)) / table.std(axis=0)
    return table[:, :-1], table[:, -1]


def penalised_loss(model, weights, X, y, decay):
    squares = sum((layer**2).sum() for layer in weights)
    return (((model.predict(X) - y) ** 2).sum() + decay * squares) / 2


def timed_fit(model, X, y, repeats):
    return best_time(lambda: model.fit(X, y), repeats)[0]


def time_to_reach(goal, X, y, decay, seed, arguments):
    """Return the seconds that leapnet needs to get to the goal (or inf), and its first full fit."""
    spent, first = 0.0, None
    for start in range(MOST_STARTS):
        model = NetworkRegressor(
            arguments.hidden,
            method="map",
            weight_decay=decay,
            n_restarts=0,
            n_threads=1,
            random_state=MOST_STARTS * seed + start,
        )
        seconds = timed_fit(model, X, y, arguments.repeats)
        losses = model.loss_curve_ - len(y) * np.log(2 * np.pi) / 2
        first = first or (seconds, losses[-1])
        if losses[-1] <= goal:
            model.set_params(max_iter=max(int(np.argmax(losses <= goal)), 1))
            spent += timed_fit(model, X, y, arguments.repeats)
            weights = [model.weights_[name] for name in ("input_weights", "output_weights")]
            assert penalised_loss(model, weights, X, y, decay) <= goal * (1 + 1e-9)
            return spent, first
        spent += seconds
    return np.inf, first


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True, help="the folder with concrete.csv")
    parser.add_argument("--hidden", type=int, default=50)
    parser.add_argument("--decays", type=float, nargs="+", default=[0.01, 0.1, 1.0])
    parser.add_argument("--peer-iterations", type=int, default=15_000)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--repeats", type=int, default=2)
    arguments = parser.parse_args()
    X, y = training_rows(arguments.data)
    warnings.simplefilter("ignore", ConvergenceWarning)

    print(
        "decay seed | peer: loss seconds | leapnet: seconds to it, ratio | to the end: loss seconds"
    )
    for decay in arguments.decays:
        ratios = []
        for seed in range(arguments.seeds):
            peer = MLPRegressor(
                hidden_layer_sizes=(arguments.hidden,),
                activation="tanh",
                solver="lbfgs",
                alpha=decay,
                max_iter=arguments.peer_iterations,
                random_state=seed,
            )
            peer_seconds = timed_fit(peer, X, y, arguments.repeats)
            goal = penalised_loss(peer, peer.coefs_, X, y, decay)
            seconds, (whole_seconds, whole_loss) = time_to_reach(goal, X, y, decay, seed, arguments)
            ratios.append(peer_seconds / seconds)
            print(
                f"{decay:5g} {seed:4d} | {goal:10.3f} {peer_seconds:7.3f} | {seconds:22.3f} "
                f"{ratios[-1]:6.1f} | {whole_loss:16.3f} {whole_seconds:7.3f}"
            )
        against_target(f"decay {decay:g}, median ratio", np.median(ratios), least=3)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
