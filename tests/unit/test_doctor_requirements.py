"""A file that says what to install loses nothing in silence."""

import sys
from pathlib import Path

import pytest

from rlbake.base.errors import InputError
from rlbake.doctor.inventory import settle
from rlbake.doctor.paste import read, read_text


def asked(text):
    """Each package's version or range, the Python, and what was left over."""
    evidence = read_text(text, as_requirements=True)
    packages = {name: every[0].version or every[0].specifier for name, every in evidence.mentions.items()}
    return packages, settle(evidence).host.get("python"), set(evidence.leftovers)


def test_a_hand_written_conda_file_keeps_its_ranges_under_the_index_names():
    assert asked(
        """
        ---
        name: "my env"
        dependencies:  # the stack
          - pytorch::pytorch>=2.1,<3
          - cudatoolkit>=11.8
          - nvcc_linux-64
          - pandas 2.2.*
          - pip:
            - "trl>=0.9"
          - python=3.10
        """
    ) == (
        {"torch": "<3,>=2.1", "pandas": "==2.2.*", "trl": ">=0.9"},
        "3.10",
        {"cudatoolkit", "nvcc_linux-64"},
    )


@pytest.mark.parametrize(
    ("text", "python"),
    [("python==3.10", "3.10"), ("python==3.11.*", "3.11"), ("dependencies:\n- python=3", None)],
)
def test_python_is_no_package_and_counts_only_with_its_minor_version(text, python):
    assert asked(text) == ({}, python, set())


def test_a_backslash_joins_lines():
    text = "torch\\\n==2.6.0 \\\n  --hash=sha256:ab \\\n  --hash=sha256:cd\nxa>=1.0,\\\r\n  <2\nxb==1 \\"
    assert asked(text) == ({"torch": "2.6.0", "xa": "<2,>=1.0", "xb": "1"}, None, set())


def test_an_option_after_a_requirement_is_listed_and_the_requirement_kept():
    assert asked("xa>=2 --index-url https://wheels.example\nflash-attn --no-build-isolation") == (
        {"xa": ">=2", "flash-attn": ""},
        None,
        {"--index-url", "--no-build-isolation"},
    )


def test_a_line_that_was_read_in_part_is_listed():
    assert asked("pip install vllm==0.8.5 einops 'numpy<2'") == ({"vllm": "0.8.5"}, None, {"line 1"})


def test_a_files_name_gives_its_package():
    text = "xa-1.0-py3-none-any.whl\nhttps://files.example/xb-2.0.tar.gz"
    assert asked(text) == ({"xa": "1.0", "xb": "2.0"}, None, set())


@pytest.mark.parametrize("case", [str, str.upper, str.lower, str.title])
def test_a_marker_holds_in_any_letter_case(case):
    text = "xa==1.0; platform_system == 'Linux'\nxb==1.0; platform_system != 'Linux'"
    assert settle(read_text(case(text), as_requirements=True)).known == {"xa": "1.0"}


def test_closed_standard_input_is_bad_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", None)
    with pytest.raises(InputError, match="closed"):
        read(Path("-"))
