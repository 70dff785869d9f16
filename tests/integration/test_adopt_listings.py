"""`rlbake adopt` against a real uv and an index of small wheels."""

import datetime
import hashlib
import subprocess

import pytest
from support.environments import install
from support.index import refusing, serving
from support.packages import project_files, write_tree

from rlbake.workspace import Workspace

pytestmark = pytest.mark.slow


@pytest.fixture
def index(tmp_path, monkeypatch):
    with serving(tmp_path / "index") as index:
        index.use(monkeypatch, tmp_path)
        index.wheel("pip")
        index.wheel("uv")
        index.wheel("trainer", "1.0", day="2025-03-01", requires=["arrays<2"], extras=["video"])
        index.wheel("arrays", "1.5", day="2024-06-01")
        index.wheel("arrays", "2.0", day="2025-05-20")
        yield index


@pytest.fixture
def adopt(rlbake, index, tmp_path, monkeypatch):
    def run(text, *options):
        (tmp_path / "input.txt").write_bytes(text if isinstance(text, bytes) else text.encode())
        return rlbake("adopt", "input.txt", "--json", "--no-lock", *options, cwd=tmp_path)

    # The index is on plain HTTP. A maker's wheel is on HTTPS, and must not be fetched.
    with refusing() as address:
        monkeypatch.setenv("HTTPS_PROXY", address)
        yield run


def variant(folder):
    return Workspace.open(folder).variant("adopted")


def reasons(rows):
    return {row["what"]: row["why"] for row in rows}


def test_a_windows_requirements_file_becomes_a_variant_dated_by_its_pins(adopt, tmp_path):
    (tmp_path / "limits.txt").write_text("arrays>=1.2\nunused==3.0\n")
    text = (
        "# for the paper\r\n--extra-index-url https://ann:hunter2@wheels.example/simple\r\n-c limits.txt\r\n"
        f"Trainer[Video]==1.0 \\\r\n  --hash=sha256:{'0' * 64}\r\nprivate-lib==0.3\r\nread me first\r\n"
        "pywin32==306; sys_platform == 'win32'\r\n"
    )
    done = adopt(text.encode("utf-16")).succeeded()
    adopted = variant(tmp_path)
    assert set(adopted.requirements) == {"pip", "uv", "trainer[video]==1.0", "arrays>=1.2"}
    assert adopted.as_of == datetime.date(2025, 3, 1)
    assert set(reasons(done.json["not_carried"])) == {"--extra-index-url", "private-lib", "line 7", "pywin32"}
    assert "hunter2" not in done.stdout + done.stderr + adopted.files[-1].read_text()


def test_with_no_python_stated_it_takes_one_that_the_pins_have_wheels_for(adopt, index):
    index.wheel("arrays", "1.2", tag="cp310-cp310-manylinux2014_x86_64")
    assert adopt("arrays==1.2\ntrainer==1.0\n").json["python"] == "3.10"


def test_a_release_with_no_wheel_at_the_guessed_date_is_stepped_over(adopt, index):
    index.wheel("codec", "14.3", tag="cp312-cp312-manylinux2014_x86_64")
    index.sdist("codec", "14.4")
    assert adopt("codec>=14\ntrainer==1.0\n").json["requirements"] == ["codec>=14,!=14.4", "trainer==1.0"]


def test_a_pin_outside_a_declared_range_becomes_the_one_override(adopt, tmp_path):
    adopt("trainer==1.0\narrays==2.0\n").succeeded()
    assert [override.requirement for override in variant(tmp_path).overrides] == ["arrays==2.0"]


def test_a_conda_export_gives_python_and_cuda_and_lists_the_rest(adopt, index, tmp_path):
    index.wheel("torch", "2.6.0", requires=["nvidia-cuda-runtime-cu12==12.4.127"])
    index.wheel("nvidia-cuda-runtime-cu12", "12.4.127")
    index.wheel("einops")
    index.wheel("nvidia-cuda-runtime-cu12", "12.6.77")
    done = adopt(
        "name: rl\nchannels:\n  - defaults\ndependencies:\n  - python=3.10.14=h955ad1f_1\n"
        "  - ffmpeg=6.1=h4c6_0\n  - pip\n  - pip:\n    - torch==2.6.0+cu126\n"
        "    - nvidia-cuda-runtime-cu12==12.6.77\n"
        "    - flash_attn==2.7.4.post1\nprefix: /envs/rl\n"
    ).succeeded()
    adopted = variant(tmp_path)
    assert (adopted.python, adopted.cuda, adopted.overrides) == ("3.10", "12.4", ())
    assert "torch==2.6.0" in adopted.requirements
    assert (adopted.addons["flash-attn"].version, adopted.addons["flash-attn"].prebuilt) == (
        "2.7.4.post1",
        None,
    )
    assert set(reasons(done.json["changed"])) == {"torch", "flash-attn"}
    assert set(reasons(done.json["not_carried"])) == {"ffmpeg", "nvidia-cuda-runtime-cu12"}


def test_checkouts_tags_and_addresses_become_sources(adopt, index, tmp_path):
    write_tree(tmp_path / "code", project_files("my-method"))
    fork = write_tree(tmp_path / "fork", project_files("fork"))
    git = ["git", "-C", fork, "-c", "user.name=t", "-c", "user.email=t@example.org"]
    for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "one"], ["tag", "-am", "one", "v1"]):
        subprocess.run([*git, *step], check=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    wheel = index.wheel("kernels", "0.1")
    address = index.file_url(wheel)
    done = adopt(
        f"-e ./code\nfork @ git+{fork.as_uri()}@v1\nshort @ git+{fork.as_uri()}@{commit[:8]}\n"
        f"{address.replace('://', '://ann:hunter2@')}\n-e ./elsewhere\n"
    ).succeeded()
    adopted = variant(tmp_path)
    assert adopted.folder("my-method") == tmp_path / "code"
    assert adopted.sources["fork"].commit == commit
    kernels = adopted.sources["kernels"]
    assert (kernels.url, kernels.sha256) == (address, hashlib.sha256(wheel.read_bytes()).hexdigest())
    assert set(reasons(done.json["not_carried"])) == {"short", "line 5"}


def test_conflicting_versions_are_refused_until_one_is_chosen(adopt, tmp_path):
    refused = adopt("arrays==1.5\narrays==2.0\n")
    assert refused.returncode == 2
    assert "1.5 (requirements, line 1), 2.0 (requirements, line 2)" in refused.stderr
    assert not (tmp_path / "variants").exists()
    assert adopt("arrays==1.5\narrays==2.0\n", "--pin", "arrays==2.0").json["requirements"] == ["arrays==2.0"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("arrays==2.0\narrays<2\n", "2.0, but <2 (requirements, line 2)"),
        ("arrays==2.0\n-c limits.txt\n", "2.0, but ==1.5 (a constraint, line 1)"),
        ("arrays @ git+file:///a@v1\narrays @ git+file:///a@v2\n", "on lines 1 and 2"),
    ],
)
def test_a_pin_against_a_range_and_two_sources_are_conflicts_too(adopt, tmp_path, text, words):
    (tmp_path / "limits.txt").write_text("arrays==1.5\n")
    refused = adopt(text)
    assert refused.returncode == 2
    assert words in refused.stderr


def test_a_pin_of_the_installer_is_listed_as_changed(adopt):
    assert "pip" in reasons(adopt("pip==24.0\narrays==1.5\n").json["changed"])


def test_an_existing_variant_is_replaced_only_by_force(adopt, tmp_path):
    write_tree(tmp_path, {"variants/adopted.toml": "# mine\n"})
    assert adopt("arrays==1.5").returncode == 2
    assert (tmp_path / "variants/adopted.toml").read_text() == "# mine\n"
    adopt("arrays==1.5", "--force").succeeded()
    assert "arrays==1.5" in variant(tmp_path).requirements


def test_text_that_names_no_package_says_what_to_give(adopt):
    refused = adopt("it does not work, please help\n")
    assert refused.returncode == 2
    assert "pip freeze" in refused.stderr


def test_a_hand_edit_in_a_live_environment_becomes_a_patch(rlbake, index, tmp_path):
    site = install(tmp_path / "env", "trainer")
    (site / "arrays/__init__.py").write_text('__version__ = "1.5"\nfixed = True\n')
    done = rlbake("adopt", "--python", "env", "--json", "--no-lock", cwd=tmp_path).succeeded()
    assert done.json["requirements"] == ["arrays==1.5", "trainer==1.0"]
    assert variant(tmp_path).patches == ("arrays/adopted-edits",)
    assert "\n+fixed = True\n" in (tmp_path / "patches/arrays/adopted-edits.patch").read_text()
