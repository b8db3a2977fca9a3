"""The container of a model file: an uncompressed ZIP, written atomically and read with suspicion."""

import errno
import json
import math
import os
import secrets
import shutil
import tokenize
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

MANIFEST = "manifest.json"
ARRAY_KINDS = "biufSUMm"
_READ_SIZE = 1 << 20


def write_archive(path: str | os.PathLike[str], manifest: Any, arrays: dict[str, np.ndarray]) -> None:
    """Replace a regular file atomically, or write to a pipe or a device as it is."""
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            with open(path, "wb") as file:
                _write_members(file, manifest, arrays)
        else:
            _replace_file(Path(path).resolve(), manifest, arrays)
    except OSError as error:
        if error.filename is None:
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None  # not the temporary file's name


def _replace_file(target: Path, manifest: Any, arrays: dict[str, np.ndarray]) -> None:
    if target.exists() and not os.access(target, os.W_OK):  # renaming would ignore the file's own permissions
        raise OSError(errno.EACCES, os.strerror(errno.EACCES), target)
    temporary_path = target.with_name(f".sprylearn-{secrets.token_hex(8)}.tmp")
    try:
        with open(temporary_path, "xb") as file:
            if target.exists():
                shutil.copymode(target, temporary_path)
            _write_members(file, manifest, arrays)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary_path, target)
    finally:
        temporary_path.unlink(missing_ok=True)


def _write_members(file: IO[bytes], manifest: Any, arrays: dict[str, np.ndarray]) -> None:
    # A bare ZipInfo has a fixed date, so one model always gives the same bytes.
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(MANIFEST), json.dumps(manifest, indent=1, allow_nan=False))
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
                npy.write_array(member, np.require(array, None, "C"), (1, 0), allow_pickle=False)


class ArchiveReader:
    """Reads each member once, and never allocates more in all than the file's own size."""

    def __init__(self, file: IO[bytes]) -> None:
        size = os.fstat(file.fileno()).st_size
        self._archive = zipfile.ZipFile(file)
        members = self._archive.infolist()
        self._unread = {member.filename: member for member in members}
        if any(member.compress_type != zipfile.ZIP_STORED for member in members):
            raise ValueError("it has compressed members, which a model file never has.")
        if (
            len(self._unread) < len(members)
            or sum(member.file_size for member in members) > size
            or any(m.compress_size != m.file_size or not 0 <= m.header_offset < size for m in members)
        ):
            raise ValueError("its directory disagrees with its size.")

    def manifest(self) -> Any:
        return json.loads(self._archive.read(self._unread.pop(MANIFEST)))

    def array(self, name: str) -> np.ndarray:
        info = self._unread.pop(name)
        with self._archive.open(info) as member:
            try:
                npy.read_magic(member)
                shape, fortran_order, dtype = npy.read_array_header_1_0(member)
            except (SyntaxError, tokenize.TokenError) as error:
                raise ValueError(f"{name} has a damaged header.") from error
            if fortran_order or dtype.kind not in ARRAY_KINDS or dtype.itemsize == 0:
                raise ValueError(f"{name} has a layout or dtype that a model file never has.")
            if math.prod(shape) * dtype.itemsize != info.file_size - member.tell():
                raise ValueError(f"the shape {shape} of {name} disagrees with its size.")
            array = np.empty(shape, dtype)
            space = array.reshape(-1).view(np.uint8)
            for start in range(0, len(space), _READ_SIZE):  # reaching the end checks the member's CRC
                space[start : start + _READ_SIZE] = np.frombuffer(member.read(_READ_SIZE), np.uint8)
        return array.astype(dtype.newbyteorder("="), copy=False)

    def require_all_read(self) -> None:
        if self._unread:
            raise ValueError(f"it has members that the manifest does not name: {list(self._unread)[:5]}.")
