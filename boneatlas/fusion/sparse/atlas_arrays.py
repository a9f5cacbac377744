"""One array for each atlas, spilled to a temporary file when they exceed a memory budget."""

import tempfile
import threading
import weakref
from collections.abc import Iterable
from typing import IO

import numpy as np

from boneatlas.core.arrays import FloatArray

MEMORY_BUDGET_BYTES = 2**30


class PerAtlasArrays:
    """Flat float32 arrays of equal length, by atlas index. Any thread may read them."""

    def __init__(self, arrays: Iterable[tuple[int, FloatArray]]) -> None:
        self._in_memory: dict[int, FloatArray] = {}
        self._file_offsets: dict[int, int] = {}
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()
        for atlas_index, array in arrays:
            self._length = len(array)
            if (len(self._in_memory) + 1) * array.nbytes <= MEMORY_BUDGET_BYTES:
                self._in_memory[atlas_index] = array
                continue
            if self._file is None:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            self._file_offsets[atlas_index] = self._file.tell()
            self._file.write(array.astype(np.float32, copy=False).data)

    def __getitem__(self, atlas_index: int) -> FloatArray:
        if self._file is None or atlas_index in self._in_memory:
            return self._in_memory[atlas_index]
        with self._lock:
            self._file.seek(self._file_offsets[atlas_index])
            return np.frombuffer(self._file.read(np.float32().nbytes * self._length), np.float32).copy()
