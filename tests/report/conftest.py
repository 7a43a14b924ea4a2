import pytest


@pytest.fixture
def report(command):
    return lambda *flags, folder="runs": command("report", folder, "--format", "csv", *flags)
