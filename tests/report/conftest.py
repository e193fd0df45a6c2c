import pytest

from tests.report.browser import browser, visit  # noqa: F401
from tests.report.runs import lesion_run, lesion_store


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    return lesion_store(tmp_path_factory.mktemp("lesion"))


@pytest.fixture
def run(tmp_path, store):
    return lesion_run(tmp_path, store)
