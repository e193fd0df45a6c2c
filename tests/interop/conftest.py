from tests.data.conftest import folder, store  # noqa: F401
