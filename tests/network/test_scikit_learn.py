import numpy as np
import pytest
from sklearn.inspection import permutation_importance
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from leapnet import NetworkClassifier, NetworkRegressor
from leapnet.priors import NetworkPrior, WeightPrior

pytestmark = pytest.mark.filterwarnings("ignore")

EXCEPTIONS = {
    "check_sample_weight_equivalence_on_dense_data": (
        "It asks for seven digits. Weights and repeated rows give sums that round differently, "
        "which a chain or a non-convex optimiser amplifies. test_estimators.py checks five."
    ),
}


@pytest.mark.parametrize("kind", [NetworkRegressor, NetworkClassifier])
@pytest.mark.parametrize(
    "options",
    [
        {"method": "map", "weight_decay": 0.1, "n_restarts": 0},
        pytest.param({"method": "laplace", "n_restarts": 0}, marks=pytest.mark.slow),
        pytest.param({"method": "mcmc", "n_warmup": 30}, marks=pytest.mark.slow),
        pytest.param({"method": "smc"}, marks=pytest.mark.slow),
    ],
    ids=lambda options: options["method"],
)
def test_estimator_checks(kind, options):
    estimator = kind(3, n_chains=1, n_draws=20, **options)
    results = check_estimator(estimator, expected_failed_checks=EXCEPTIONS, on_fail=None)
    assert len(results) > 40
    assert not {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}


def test_pipeline_grid_search_and_permutation_importance():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(90, 3))
    y = np.sin(2 * X[:, 1]) + 0.1 * rng.normal(size=90)
    prior = NetworkPrior(input_weights=WeightPrior(1.0))
    network = NetworkRegressor(4, prior=prior, method="laplace", n_draws=10, random_state=0)
    grid = {"networkregressor__prior__input_weights__width": [1e-4, 1.0]}
    search = GridSearchCV(make_pipeline(StandardScaler(), network), grid, cv=3).fit(X, y)
    assert list(search.best_params_.values()) == [1.0]
    assert permutation_importance(search, X, y, random_state=0).importances_mean.argmax() == 1
