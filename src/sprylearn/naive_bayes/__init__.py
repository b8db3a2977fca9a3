"""Naive Bayes classifiers."""

from sprylearn.naive_bayes._discrete import BernoulliNB, CategoricalNB, MultinomialNB
from sprylearn.naive_bayes._gaussian import GaussianNB
from sprylearn.naive_bayes._mixed import NaiveBayes

__all__ = ["BernoulliNB", "CategoricalNB", "GaussianNB", "MultinomialNB", "NaiveBayes"]
