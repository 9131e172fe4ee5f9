"""Kernels take any array of the right shape, and need no folder for their machine code."""

import numba
import numpy as np
import pytest

from splitrec.model import compiling
from splitrec.model.arrays import Floats
from splitrec.model.compiling import IntMatrix, kernel


def weighted(items: IntMatrix, weights: Floats, row: int) -> float:
    return items[row, 0] * weights[0] + items[row, 1] * weights[1]


@pytest.fixture(autouse=True)
def own_kernels(monkeypatch):
    monkeypatch.setattr(compiling, "_COMPILERS", [])
    monkeypatch.setattr(numba.config, "CACHE_LOCATOR_CLASSES", "UserProvidedCacheLocator")


def test_arrays_of_any_type_and_layout_are_served_by_one_compilation(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    compiled = kernel(weighted)
    compiling.compile_kernels()
    assert len(list(tmp_path.rglob("*.nbc"))) == 1
    items = np.array([[1, 3], [2, 4]])
    assert compiled(items, np.frombuffer(np.float32([1, 10]).tobytes(), np.float32), 1) == 42
    assert compiled(items.astype(np.uint16).T, np.array([1.0, 0, 10])[::2], np.int64(1)) == 43
    assert len(list(tmp_path.rglob("*.nbc"))) == 1


def test_a_kernel_runs_where_nothing_can_be_written(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "file" / "folder"))
    assert kernel(weighted)(np.array([[1, 3]]), np.ones(2), 0) == 4


def test_an_array_with_other_axes_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    with pytest.raises(TypeError):
        kernel(weighted)(np.array([1, 3]), np.ones(2), 0)
