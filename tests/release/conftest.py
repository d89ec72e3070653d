import os
import shutil
import sys
import tarfile
from pathlib import Path

import pytest

RELEASE_0_2_0 = Path(__file__).with_name("v0_2_0")


@pytest.fixture(scope="module")
def in_0_2_0_directory(tmp_path_factory):
    """Work in a directory with the programs that follow the docs of 0.2.0, and what it stored."""
    directory = tmp_path_factory.mktemp("release")
    shutil.copytree(RELEASE_0_2_0 / "programs", directory, dirs_exist_ok=True)
    with tarfile.open(RELEASE_0_2_0 / "stored.tar.xz") as archive:
        archive.extractall(directory, filter="data")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        patch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
        yield
