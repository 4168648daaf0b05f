"""A disk-backed queue that buffers a video's records until earlier sources are reported."""

import os
import pickle
import tempfile
import threading

from gpu_lpd.jobs.batch.records import Record

_MAX_IN_MEMORY_BYTES = 1 << 18


class RecordSpool:
    """A FIFO of pickled records for one producer thread and one consumer thread."""

    def __init__(self) -> None:
        self.read_count = 0
        self._file = tempfile.SpooledTemporaryFile(_MAX_IN_MEMORY_BYTES)  # noqa: SIM115 (see `close`)
        self._changed = threading.Condition()
        self._write_count = self._read_offset = 0

    def put(self, index: int, pickled: bytes) -> None:
        """Append record number `index`. Duplicates, which a retried task sends, are dropped."""
        with self._changed:
            if index == self._write_count and not self._file.closed:
                self._file.seek(0, os.SEEK_END)
                self._file.write(pickled)
                self._write_count += 1
                self._changed.notify()

    def get(self, timeout: float = 0) -> Record | None:
        """Return the next record, or None if none arrives within `timeout` seconds."""
        with self._changed:
            if not self._changed.wait_for(lambda: self.read_count < self._write_count, timeout):
                return None
            self._file.seek(self._read_offset)
            record: Record = pickle.load(self._file)
            self._read_offset, self.read_count = self._file.tell(), self.read_count + 1
            return record

    def close(self) -> None:
        with self._changed:
            self._file.close()
