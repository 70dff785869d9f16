import zipfile

import pytest
from support.packages import make_wheel

from rlbake.packages.wheel_file import WheelFile, dist_info


def test_files_are_listed_by_where_they_are_installed(tmp_path):
    files = {"a/x.data/y.py": "", "a-1.0.data/platlib/b.so": "", "a-1.0.data/scripts/run": ""}
    with WheelFile(make_wheel(tmp_path, "a", files=files)) as wheel:
        listed = {path for path in wheel.files() if ".dist-info/" not in path}
        assert listed == {"a/x.data/y.py", "b.so", "a-1.0.data/scripts/run"}
        assert b"Name: a\n" in wheel.metadata()
        assert wheel.record().keys() == set(wheel.namelist())


def test_a_vendored_packages_metadata_is_not_the_wheels_own():
    assert dist_info(["a/_vendor/b-2.dist-info/METADATA", "a-1.dist-info/METADATA"]) == "a-1.dist-info"


@pytest.mark.parametrize("members", [["a/__init__.py"], ["a-1.dist-info/METADATA", "b-1.dist-info/METADATA"]])
def test_a_wheel_must_have_exactly_one_metadata_directory(members):
    with pytest.raises(zipfile.BadZipFile, match="dist-info"):
        dist_info(members)
