"""Distances between rows, and measures of how good a result is."""

from sprylearn.metrics._classification import (
    accuracy_score,
    balanced_accuracy_score,
    confusion_matrix,
    f1_score,
    fbeta_score,
    precision_recall_fscore_support,
    precision_score,
    recall_score,
    specificity_score,
    zero_one_loss,
)
from sprylearn.metrics._curves import auc, calibration_curve, precision_recall_curve, roc_curve
from sprylearn.metrics._pairwise import pairwise_distances
from sprylearn.metrics._probabilities import brier_score_loss, calibration_error, log_loss, rms_error
from sprylearn.metrics._ranking import average_precision_score, break_even_score, lift_score, roc_auc_score
from sprylearn.metrics._report import Report, evaluate
from sprylearn.metrics._silhouette import silhouette_samples, silhouette_score

__all__ = [
    "Report",
    "accuracy_score",
    "auc",
    "average_precision_score",
    "balanced_accuracy_score",
    "break_even_score",
    "brier_score_loss",
    "calibration_curve",
    "calibration_error",
    "confusion_matrix",
    "evaluate",
    "f1_score",
    "fbeta_score",
    "lift_score",
    "log_loss",
    "pairwise_distances",
    "precision_recall_curve",
    "precision_recall_fscore_support",
    "precision_score",
    "recall_score",
    "rms_error",
    "roc_auc_score",
    "roc_curve",
    "silhouette_samples",
    "silhouette_score",
    "specificity_score",
    "zero_one_loss",
]
