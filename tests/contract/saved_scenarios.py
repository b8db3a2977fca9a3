"""Models whose saved state a plain prediction on an array does not read, and the results that show that state.

The files in `saved/scenarios/` hold each model with its results, as the release that wrote them computed them.
The data comes from `RandomState`, whose stream is the same in every NumPy release.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from sprylearn import (
    calibration,
    cluster,
    decomposition,
    discriminant_analysis,
    ensemble,
    feature_selection,
    graphical,
    linear_model,
    naive_bayes,
    neighbors,
    neural_network,
    preprocessing,
    reinforcement,
    semi_supervised,
    svm,
    tree,
)
from tests.contract.spec import method_outputs
from tests.contract.specs.reinforcement import make_ring_mdp


@dataclass(frozen=True)
class Scenario:
    """`fit_model()` returns the model to save, and `compute_results(model)` a dict of arrays."""

    fit_model: Callable
    compute_results: Callable


def make_numeric_table(seed, row_count=90):
    """Named float columns, object labels and a real target."""
    rng = np.random.RandomState(seed)
    group = np.arange(row_count) % 3
    values = rng.standard_normal((row_count, 4)) + 2 * np.eye(3, 4)[group]
    labels = np.array(["high", "low", "medium"], object)[group]
    target = values @ [1.0, -2.0, 0.5, 0.0] + 0.3 * rng.standard_normal(row_count)
    return pd.DataFrame(values, columns=["age", "income", "debt", "größe"]), labels, target


def make_raw_table(seed, row_count=120):
    """A column of each kind, with missing values."""
    rng = np.random.RandomState(seed)
    numbers, labels, target = make_numeric_table(seed, row_count)
    job_codes = np.arange(row_count) % 4
    days = rng.randint(0, 900, row_count)
    table = pd.DataFrame(
        {
            "age": numbers["age"].mask(np.arange(row_count) % 11 == 0),
            "income": numbers["income"],
            "job": np.array(["fixed", "freelance", "part-time", None], object)[job_codes],
            "zone": pd.Categorical(np.array([10, 20, 30])[np.arange(row_count) % 3]),
            "owner": np.arange(row_count) % 5 < 2,
            "opened": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D"),
            "visited": pd.Timestamp("2021-01-01", tz="Asia/Tokyo") + pd.to_timedelta(days[::-1], "h"),
            "waited": pd.to_timedelta(rng.randint(0, 5000, row_count), "s"),
            "renewed": np.array(["2020-01-31", "2020-06-30", "2021-01-31"], object)[np.arange(row_count) // 2 % 3],
        }
    )
    return table, labels, target + job_codes + days / 300


def make_counts(seed):
    table, labels, target = make_numeric_table(seed)
    return np.floor(table.abs()).clip(upper=2), labels, target


def make_sparse_matrix(seed):
    table, labels, target = make_numeric_table(seed)
    return sparse.csr_array(table.where(table.abs() > 0.5, 0).to_numpy()), labels, target


def fit_on(model, make_data, seed=0, method="fit"):
    X, labels, target = make_data(seed)
    is_regressor = model.__sklearn_tags__().estimator_type == "regressor"
    return getattr(model, method)(X, target if is_regressor else labels)


def compute_outputs(model, make_data, attributes=()):
    """The model's outputs on new rows, whose columns are in reverse order if it matches them by name."""
    X = make_data(1)[0]
    if isinstance(X, pd.DataFrame) and not hasattr(model, "steps"):
        X = X[X.columns[::-1]]
    results = method_outputs(model, X)
    for name in ("feature_names_in_", "classes_", *attributes):
        if hasattr(model, name) or name in attributes:
            results[name] = np.asarray(getattr(model, name))
    return results


def make_prediction_scenario(model, make_data, *attributes):
    return Scenario(lambda: fit_on(model, make_data), lambda loaded: compute_outputs(loaded, make_data, attributes))


def make_summary_scenario(model, make_data):
    return Scenario(lambda: fit_on(model, make_data), lambda loaded: dict(loaded.summary()))


def make_partial_fit_scenario(model, make_data=make_numeric_table):
    def compute_results(loaded):
        return compute_outputs(fit_on(loaded, make_data, seed=2, method="partial_fit"), make_data)

    return Scenario(lambda: fit_on(model, make_data), compute_results)


def make_binary_table(seed):
    table, labels, target = make_numeric_table(seed)
    return table, labels == "high", target


def make_partly_labeled_table(seed):
    table, labels, target = make_numeric_table(seed)
    return table, np.where(np.arange(len(labels)) % 4 == 0, None, labels), target


def make_category_table(seed):
    table, labels, target = make_raw_table(seed)
    return table[["job", "zone", "owner"]], labels, target


def fit_frozen_calibration():
    frozen = FrozenEstimator(fit_on(linear_model.LogisticRegression(), make_numeric_table))
    return fit_on(calibration.CalibratedClassifierCV(frozen), make_numeric_table, seed=2)


def compute_forest_results(model):
    oob_name = "oob_decision_function_" if hasattr(model, "classes_") else "oob_prediction_"
    return compute_outputs(model, make_raw_table, ("oob_score_", oob_name, "estimators_samples_"))


def compute_encoder_results(model):
    return compute_outputs(model, make_raw_table) | {"names": model.get_feature_names_out()}


def continue_q_learning(model):
    return {"q_values_": model.partial_fit(make_ring_mdp(model)[0]).q_values_, "visits_": model.visits_}


_FOREST = {"n_estimators": 25, "max_depth": 3, "oob_score": True, "random_state": 0}
_BOOSTING = {"max_iter": 5, "min_samples_leaf": 5, "random_state": 0}
_NETWORK = {"hidden_layer_sizes": (6,), "learning_rate_init": 0.03, "tol": 0.02, "shuffle": False, "random_state": 0}

SCENARIOS = {
    "table-tree": make_prediction_scenario(
        tree.DecisionTreeRegressor(max_depth=5, random_state=0), make_raw_table, "feature_importances_"
    ),
    "table-adaboost": make_prediction_scenario(ensemble.AdaBoostClassifier(n_estimators=4), make_raw_table),
    "table-boosting-classifier": make_prediction_scenario(
        ensemble.HistGradientBoostingClassifier(**_BOOSTING), make_raw_table
    ),
    "table-boosting-regressor": make_prediction_scenario(
        ensemble.HistGradientBoostingRegressor(early_stopping=True, **_BOOSTING), make_raw_table, "validation_score_"
    ),
    "table-naive-bayes": make_prediction_scenario(naive_bayes.NaiveBayes(), make_raw_table),
    "table-gower": make_prediction_scenario(neighbors.KNeighborsClassifier(metric="gower"), make_raw_table),
    "table-selector": Scenario(
        lambda: fit_on(feature_selection.InformationGainSelector(), make_raw_table),
        lambda model: {"names": model.get_feature_names_out(), "scores_": model.scores_},
    ),
    "table-network": Scenario(
        lambda: fit_on(graphical.BayesianNetwork(), make_category_table),
        lambda model: {"job": model.predict_proba(make_category_table(1)[0], "job")},
    ),
    "table-encoder": Scenario(
        lambda: fit_on(preprocessing.TableEncoder(add_indicator=True, max_categories=2), make_raw_table),
        compute_encoder_results,
    ),
    "oob-classifier": Scenario(
        lambda: fit_on(ensemble.RandomForestClassifier(**_FOREST), make_raw_table), compute_forest_results
    ),
    "oob-regressor": Scenario(
        lambda: fit_on(ensemble.RandomForestRegressor(**_FOREST), make_raw_table), compute_forest_results
    ),
    "pipeline-encoder": make_prediction_scenario(
        make_pipeline(preprocessing.TableEncoder(), "passthrough", linear_model.LogisticRegression()), make_raw_table
    ),
    "pipeline-scalers": make_prediction_scenario(
        make_pipeline(StandardScaler(), MinMaxScaler(), decomposition.PCA(3), svm.SVR()), make_numeric_table
    ),
    "frozen-calibration": Scenario(fit_frozen_calibration, lambda model: compute_outputs(model, make_numeric_table)),
    "names-svc": make_prediction_scenario(svm.SVC(probability=True, random_state=0), make_numeric_table),
    "names-linear-svc": make_prediction_scenario(svm.LinearSVC(random_state=0), make_numeric_table),
    "names-kmeans": make_prediction_scenario(cluster.KMeans(3, random_state=0), make_numeric_table),
    "names-spreading": make_prediction_scenario(
        semi_supervised.LabelSpreading(), make_partly_labeled_table, "transduction_"
    ),
    "sparse-neighbors": make_prediction_scenario(neighbors.KNeighborsClassifier(), make_sparse_matrix),
    "sparse-svc": make_prediction_scenario(svm.SVC(), make_sparse_matrix),
    "summary-least-squares": make_summary_scenario(linear_model.LinearRegression(), make_numeric_table),
    "summary-logistic": make_summary_scenario(linear_model.LogisticRegression(C=np.inf), make_binary_table),
    "summary-naive-bayes": make_summary_scenario(naive_bayes.NaiveBayes({"age": "kernel"}), make_raw_table),
    "partial-least-squares": make_partial_fit_scenario(linear_model.LinearRegression()),
    "partial-ridge": make_partial_fit_scenario(linear_model.Ridge()),
    "partial-pca": make_partial_fit_scenario(decomposition.PCA(2)),
    "partial-lda": make_partial_fit_scenario(discriminant_analysis.LinearDiscriminantAnalysis()),
    "partial-qda": make_partial_fit_scenario(discriminant_analysis.QuadraticDiscriminantAnalysis()),
    "partial-gaussian-nb": make_partial_fit_scenario(naive_bayes.GaussianNB()),
    "partial-naive-bayes": make_partial_fit_scenario(naive_bayes.NaiveBayes(), make_raw_table),
    "partial-multinomial-nb": make_partial_fit_scenario(naive_bayes.MultinomialNB(), make_counts),
    "partial-bernoulli-nb": make_partial_fit_scenario(naive_bayes.BernoulliNB(), make_counts),
    "partial-categorical-nb": make_partial_fit_scenario(naive_bayes.CategoricalNB(), make_counts),
    "partial-mlp-classifier": make_partial_fit_scenario(neural_network.MLPClassifier(**_NETWORK)),
    "partial-mlp-regressor": make_partial_fit_scenario(neural_network.MLPRegressor(**_NETWORK)),
    "partial-q-learning": Scenario(
        lambda: reinforcement.QLearning(30, max_steps=200, random_state=0).fit(make_ring_mdp(None)[0]),
        continue_q_learning,
    ),
}


def compute_scenario_results(name, model):
    """The results of scenario `name`, with text in place of the object arrays that an NPZ file cannot hold."""
    results = {key: np.asarray(value) for key, value in SCENARIOS[name].compute_results(model).items()}
    return {key: value.astype(str) if value.dtype == object else value for key, value in results.items()}
