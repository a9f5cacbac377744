import os
import stat
import time

import numpy as np
import pytest

from boneatlas.datasets import cache
from boneatlas.datasets.cache import get_cache_directory, get_or_create_entry, trim_cache
from boneatlas.datasets.digests import compute_digest

VALUES = np.arange(5000)


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("BONEATLAS_CACHE", str(tmp_path / "cache"))


def store_values(key="key", values=VALUES):
    return get_or_create_entry(compute_digest(key), lambda: {"values": values})


def read_values(entry):
    with entry.open_arrays() as arrays:
        return arrays["values"]


def mark_as_unused(path):
    os.utime(path, (0, time.time() - 2 * cache.MIN_EVICTION_AGE_SECONDS))


def test_get_or_create_entry_creates_each_key_once():
    store_values()
    np.testing.assert_array_equal(read_values(store_values(values=-VALUES)), VALUES)
    np.testing.assert_array_equal(read_values(store_values("other", -VALUES)), -VALUES)


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[:5000] + bytes(range(99)) + data[5099:],
    ],
)
def test_get_or_create_entry_recreates_a_corrupted_entry(corrupt):
    path = store_values().path
    path.write_bytes(corrupt(path.read_bytes()))
    np.testing.assert_array_equal(read_values(store_values()), VALUES)


@pytest.mark.skipif(os.name == "nt", reason="Windows has no permission bits.")
def test_get_or_create_entry_creates_a_private_directory():
    assert stat.S_IMODE(store_values().path.parent.stat().st_mode) == 0o700


def test_trim_cache_deletes_only_unused_entries_beyond_the_limit(monkeypatch):
    unused, reused = store_values("unused").path, store_values("reused").path
    mark_as_unused(unused)
    mark_as_unused(reused)
    store_values("reused")
    trim_cache()
    assert unused.exists()
    monkeypatch.setattr(cache, "MAX_CACHE_BYTES", 1)
    trim_cache()
    assert list(get_cache_directory().iterdir()) == [reused]


def test_trim_cache_deletes_only_abandoned_partial_files():
    path = store_values().path
    abandoned, in_progress = path.with_suffix("." + "1a" * 16), path.with_suffix("." + "2b" * 16)
    abandoned.touch()
    in_progress.touch()
    mark_as_unused(abandoned)
    trim_cache()
    assert set(get_cache_directory().iterdir()) == {path, in_progress}


def test_trim_cache_neither_counts_nor_deletes_the_users_files(monkeypatch):
    entry = store_values().path
    mark_as_unused(entry)
    monkeypatch.setattr(cache, "MAX_CACHE_BYTES", entry.stat().st_size)
    recent, *unused = (entry.with_name(name) for name in ("notes.txt", "labels.csv", "neck.npz"))
    for path in (recent, *unused):
        path.write_text("The user's data.")
    for path in unused:
        mark_as_unused(path)
    trim_cache()
    assert set(get_cache_directory().iterdir()) == {entry, recent, *unused}
