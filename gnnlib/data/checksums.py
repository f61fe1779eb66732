"""Checksums of what arrays mean, whatever their storage, integer width or byte order."""

import hashlib

import numpy as np
import scipy.sparse as sp

_ROWS = 2**14  # hashed at a time, to bound memory. Changing it changes every checksum.


def checksum(*parts: np.ndarray | str | int | None) -> str:
    """Sixteen hex digits. Integer arrays count as int32 and the others as float32."""
    found = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            found.update(f"{part.shape};".encode())
            found.update(np.ascontiguousarray(part, "<f4" if part.dtype.kind == "f" else "<i4").data)
        else:
            found.update(f"{part};".encode())
    return found.hexdigest()[:16]


def matrix_checksum(matrix: np.ndarray | sp.csr_array) -> str:
    """The same for a dense matrix and its sparse form, which must be sorted and store no zero."""
    blocks = (sp.csr_array(matrix[first : first + _ROWS]) for first in range(0, matrix.shape[0], _ROWS))
    return checksum(*matrix.shape, *(checksum(rows.indptr, rows.indices, rows.data) for rows in blocks))
