"""Learning from rows of which only some have labels."""

from sprylearn.semi_supervised._co_training import CoTrainingClassifier
from sprylearn.semi_supervised._label_spreading import LabelSpreading

__all__ = ["CoTrainingClassifier", "LabelSpreading"]
