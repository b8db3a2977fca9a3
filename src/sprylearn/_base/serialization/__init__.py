"""Model files: a ZIP of a JSON manifest and `.npy` arrays, with no pickle. See `docs/model-files.md`."""

import os
import struct
import zipfile
from importlib.metadata import version
from typing import Any

from sprylearn._base.serialization.archive import ArchiveReader, write_archive
from sprylearn._base.serialization.codec import Decoder, Encoder

FORMAT = "sprylearn-model"
FORMAT_VERSION = 2

# What reading arbitrary bytes can raise, short of a failing disk.
_DAMAGE = (
    zipfile.BadZipFile,
    struct.error,
    ArithmeticError,
    AttributeError,
    EOFError,
    LookupError,
    RuntimeError,
    TypeError,
    ValueError,
)


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a model to a file that holds only data. If this fails, an existing file is left whole.

    Parameters
    ----------
    model : estimator
        Any sprylearn estimator, or a `Pipeline` of them and scikit-learn's `StandardScaler`, `MinMaxScaler`
        and `FrozenEstimator`. A callable parameter or any other estimator is refused.
    path : str or path
    """
    encoder = Encoder()
    manifest = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "written_by": version("sprylearn"),
        "model": encoder.estimator(model, type(model).__name__),
    }
    write_archive(path, manifest, encoder.arrays)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that `save` wrote. Nothing that the file names is imported or called.

    Raises
    ------
    ValueError
        If the file is damaged, is not a model file, or comes from a newer release.
    """
    with open(path, "rb") as file:
        try:
            archive = ArchiveReader(file)
            manifest = archive.manifest()
            _check_format(manifest)
            model = Decoder(archive.array, manifest["format_version"]).estimator(manifest["model"])
            archive.require_all_read()
        except _DAMAGE as error:
            cause = error if type(error) is ValueError else f"it is damaged or not a model file ({error!r})"
            raise ValueError(f"Cannot load {os.fspath(path)!r}: {cause}") from error
    return model


def _check_format(manifest: dict[str, Any]) -> None:
    found = manifest["format_version"]
    if manifest["format"] != FORMAT or type(found) is not int or found < 1:
        raise ValueError("it is not a sprylearn model file.")
    if found > FORMAT_VERSION:
        raise ValueError(
            f"it has the newer format version {found}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade sprylearn."
        )
