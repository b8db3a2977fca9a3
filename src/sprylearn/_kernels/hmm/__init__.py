"""Forward-backward and Viterbi passes over the sequences of a hidden Markov model."""

from sprylearn._kernels.dispatch import kernel_loader

__getattr__ = kernel_loader(__name__)
