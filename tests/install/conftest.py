import subprocess
from pathlib import Path

import pytest

from rig import DEBIAN12, ROOT
from tests.install.user import User


@pytest.fixture(scope="session")
def tree(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """An installation of both series, outside the checkout."""
    folder = tmp_path_factory.mktemp("installed")
    subprocess.run([ROOT / "scripts" / "stage", folder, "4.1", "5.0"], check=True)
    return folder


@pytest.fixture
def user(request: pytest.FixtureRequest, tree: Path, tmp_path: Path) -> User:
    """One who has that installation, on Debian 12 or on the hosts that `as_user_of` names."""
    return User(getattr(request, "param", DEBIAN12), tmp_path, tree)
