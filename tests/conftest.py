import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def reference_data():
    if not (folder := os.environ.get("GPNB_REFERENCE_DATA")):
        pytest.skip("GPNB_REFERENCE_DATA is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def repository():
    return Path(__file__).parent.parent
