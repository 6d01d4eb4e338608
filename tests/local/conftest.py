from tests.support.local_model import local_model  # noqa: F401
