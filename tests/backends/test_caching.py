"""The cache of compiled CPU kernels."""

import numba
import pytest
from numba.core import caching as numba_caching

from gpuhog.backends.cpu import caching


def doubled(value):
    return 2 * value


@pytest.mark.parametrize("name", ["__init__", "_load_overload", "save_overload"])
def test_a_change_in_numbas_private_classes_costs_only_a_compile(monkeypatch, tmp_path, caplog, name):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(numba_caching.Cache, name, lambda: None)  # as if it took other arguments
    caching._announce_no_cache.cache_clear()
    assert caching.compile_kernel.__wrapped__(doubled, (numba.int64,))(21) == 42
    assert "in every run" in caplog.text


def test_a_kernel_is_loaded_the_second_time(monkeypatch, tmp_path):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    first, second = (caching._compiled(doubled, (numba.int64,)) for _ in range(2))
    assert len(first.stats.cache_hits) == 0
    assert len(second.stats.cache_hits) == 1
    assert second(4) == 8
