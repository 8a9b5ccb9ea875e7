import pytest
import tenon
from models import ROAD, SMALL


@pytest.fixture(scope="session")
def network() -> tenon.Network:
    return tenon.Network(ROAD, shapes=SMALL)


@pytest.fixture(scope="session")
def engine(network: tenon.Network) -> tenon.Engine:
    return tenon.build(network, threads=1)
