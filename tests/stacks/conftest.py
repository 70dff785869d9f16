from pathlib import Path

import pytest
from support.cli import Rlbake

from rlbake.store import Store


@pytest.fixture(scope="session")
def cache() -> Path:
    """The user's own cache: a second copy of the real variants would cost tens of gigabytes."""
    return Store.default().root


@pytest.fixture(scope="session")
def rlbake(cache, tmp_path_factory) -> Rlbake:
    return Rlbake(cache, tmp_path_factory.mktemp("empty"), time_limit=3600)
