"""Issue a warning that is attributed to the user's call, at any depth of the package."""

import os
import warnings
from pathlib import Path

import sklearn

# scikit-learn's pipelines and method wrappers stand between the user and a model.
_SKIPPED_DIRECTORIES = (str(Path(__file__).parents[2]) + os.sep, os.path.dirname(sklearn.__file__) + os.sep)


def warn_caller(message: str | Warning, category: type[Warning] = UserWarning) -> None:
    """Warn at the nearest stack frame outside this package and scikit-learn."""
    warnings.warn(message, category, skip_file_prefixes=_SKIPPED_DIRECTORIES)
