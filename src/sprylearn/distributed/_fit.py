"""`fit`."""

from typing import Any

from sklearn.base import is_classifier, is_regressor

from sprylearn.cluster import KMeans
from sprylearn.decomposition import PCA
from sprylearn.discriminant_analysis._model import BaseDiscriminantAnalysis
from sprylearn.distributed._partitions import TrainingSet
from sprylearn.distributed._replication import fit_on_copies
from sprylearn.distributed._sample_loading import scatter
from sprylearn.ensemble._forest import Forest
from sprylearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sprylearn.mixture import GaussianMixture
from sprylearn.naive_bayes import NaiveBayes
from sprylearn.naive_bayes._model import BaseNaiveBayes
from sprylearn.neighbors._model import NeighborsModel

_FAMILIES = (
    BaseNaiveBayes,
    BaseDiscriminantAnalysis,
    LinearRegression,
    Ridge,
    LogisticRegression,
    PCA,
    KMeans,
    GaussianMixture,
    Forest,
)
_SUPPORTED = (
    "sprylearn's naive Bayes, discriminants, least squares, ridge, logistic regression, PCA, k-means, Gaussian "
    "mixtures and random forests"
)
_SAMPLING_HINT = "fit it on a sample that fits in memory, and apply it to all rows with sprylearn.distributed.predict"


def fit[Estimator](estimator: Estimator, X: Any, y: Any = None, sample_weight: Any = None) -> Estimator:
    """Fit an estimator on rows that are spread over Dask's workers, and return it as an ordinary fitted model.

    Parameters
    ----------
    estimator : estimator
        Naive Bayes without kernel densities, a discriminant, least squares, ridge, logistic regression, PCA, k-means,
        a Gaussian mixture or a random forest. It is fitted in place, and left as it was if the fit fails.
    X : Dask array or data frame of shape (n_samples, n_features)
        Blocks may be uneven, empty or of unknown size, and sparse if the estimator takes sparse input.
    y, sample_weight : Dask or in-memory arrays, series or frames, default=None
        They are matched with the rows of `X` by position, however they are partitioned. If their indexes show
        another order, that is an error.
    """
    model: Any = estimator
    _check_supported(model)
    model._check_parameters()
    data = TrainingSet(X, y if is_classifier(model) or is_regressor(model) else None, sample_weight)
    return fit_on_copies(model, data) if isinstance(model, Forest) else model.fit(scatter(model, data), None)


def _check_supported(model: Any) -> None:
    name = f"{type(model).__module__.partition('.')[0]}'s {type(model).__name__}"
    if not any(isinstance(model, family) and type(model).fit is family.fit for family in _FAMILIES):
        instead = _SAMPLING_HINT
        if isinstance(model, NeighborsModel):
            instead = f"search partitioned rows with sprylearn.distributed.kneighbors, or {instead}"
        elif hasattr(model, "steps"):
            instead = (
                "fit the first steps on a sample, apply them with sprylearn.distributed.predict(steps, X, "
                '"transform"), and pass the result here with the last step'
            )
        raise TypeError(f"distributed.fit takes {_SUPPORTED}, but not {name}. Instead, {instead}.")
    if isinstance(model, NaiveBayes) and model._needs_rows:
        raise ValueError(
            f'The bandwidth of a kernel density needs all rows at once. Use distribution="normal", or {_SAMPLING_HINT}.'
        )
    if isinstance(model, BaseDiscriminantAnalysis) and model.covariance_estimator is not None:
        raise ValueError(f'A covariance_estimator needs all rows at once. Use shrinkage="auto", or {_SAMPLING_HINT}.')
