"""Support vector machines."""

from sprylearn.svm._linear_svc import LinearSVC
from sprylearn.svm._one_class import OneClassSVM
from sprylearn.svm._svc import SVC
from sprylearn.svm._svdd import SVDD, SVDDClassifier
from sprylearn.svm._svr import SVR

__all__ = ["SVC", "SVDD", "SVR", "LinearSVC", "OneClassSVM", "SVDDClassifier"]
