import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def pacs():
    """The real PACS, where CAROM_DATA holds it."""
    root = Path(os.environ.get("CAROM_DATA", "data"), "PACS").absolute()
    if not root.is_dir():
        pytest.skip("needs PACS under CAROM_DATA")
    return root
