"""Which model to use, with which settings, and how sure that is."""

from sprylearn.model_selection._compare import compare
from sprylearn.model_selection._comparison import Comparison
from sprylearn.model_selection._measure import Measure, measure_function
from sprylearn.model_selection._tune import Tuning, tune

__all__ = ["Comparison", "Measure", "Tuning", "compare", "measure_function", "tune"]
