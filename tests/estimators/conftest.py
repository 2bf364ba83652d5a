import pytest

from tests.estimators.tables import mixed_table


@pytest.fixture(scope="session")
def data():
    return mixed_table()
