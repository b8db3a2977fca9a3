"""Pictures of models and results. Each function takes Matplotlib axes as `ax`, or makes some, and returns them."""

from sprylearn.plot._clusters import dendrogram, n_clusters_curve
from sprylearn.plot._decision_regions import decision_regions, neighbors
from sprylearn.plot._metrics import calibration_curve, confusion_matrix, precision_recall_curve, roc_curve
from sprylearn.plot._network import network
from sprylearn.plot._selection import comparison, tuning_curve
from sprylearn.plot._tree import tree

__all__ = [
    "calibration_curve",
    "comparison",
    "confusion_matrix",
    "decision_regions",
    "dendrogram",
    "n_clusters_curve",
    "neighbors",
    "network",
    "precision_recall_curve",
    "roc_curve",
    "tree",
    "tuning_curve",
]
