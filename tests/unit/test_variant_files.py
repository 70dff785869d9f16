import codecs

import pytest

from rlbake.base.errors import InputError, VerdictError
from rlbake.workspace import Workspace

BASE = """\
python = "3.12"
as-of = 2025-01-01
description = "the base"
requirements = ["Num_Py<2", "torch==2.8.0"]
steps = ["RUN one"]

[system]
packages = ["git"]

[env]
A = "1"
B = "2"
"""


@pytest.fixture
def load(tmp_path):
    (tmp_path / "variants").mkdir()

    def load(text, name="mine", **others):
        for stem, content in {"_mybase": BASE, name: text, **others}.items():
            data = content if isinstance(content, bytes) else content.encode()
            (tmp_path / "variants" / f"{stem}.toml").write_bytes(data)
        return Workspace.open(tmp_path).variant(name)

    return load


def test_a_child_replaces_by_name_adds_the_rest_and_drops(load):
    variant = load("""\
extends = "_mybase"
requirements = [
    "rich",
    "num-py>=2",
]
drop = ["Torch", "B"]
steps = ["RUN two"]
system.packages = ["tmux"]
env.A = "3"
""")
    assert variant.requirements == ("num-py>=2", "rich")
    assert (variant.env, variant.system.packages) == ({"A": "3"}, ("git", "tmux"))
    assert (variant.steps, variant.description) == (("RUN one", "RUN two"), "")
    assert variant.where("requirements", "num-py") == "variants/mine.toml:4"
    assert variant.where("system", "packages", "git") == "variants/_mybase.toml:8"


def test_a_part_that_two_parents_share_is_merged_once(load):
    variant = load('extends = ["a", "b"]', a='extends = "_mybase"\nenv.A = "a"', b='extends = "_mybase"')
    assert (variant.steps, variant.env["A"]) == (("RUN one",), "a")


def test_a_workspace_variant_may_extend_the_shipped_one_of_its_own_name(load):
    variant = load('extends = "tiny"\nrequirements = ["rich"]', name="tiny")
    assert {"rich", "jinja2"} <= set(variant.requirements)


def test_a_workspace_part_does_not_change_the_shipped_variants(load, tmp_path):
    load('extends = "_base"', _base=BASE)
    assert Workspace.open(tmp_path).lock("tiny").package("torch") is None


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: ("# a comment\n\n" + text.rstrip()).encode(),
    ],
    ids=["bom", "crlf", "utf-16", "layout"],
)
def test_how_a_file_was_saved_does_not_make_its_lock_stale(load, tmp_path, encode):
    text = BASE.replace('"RUN one"', '"""RUN one \\\\\n  two"""')
    inputs = Workspace.open(tmp_path).inputs
    assert inputs(load(encode(text))) == inputs(load(text))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ('requirments = ["a"]', r"mine\.toml:2: unknown key 'requirments'\. Did you mean 'requirements'\?"),
        ("as_of = 2025-01-01", r"mine\.toml:2: unknown key 'as_of'\. Did you mean 'as-of'\?"),
        ('[system]\npakages = ["a"]', r"mine\.toml:3: unknown key 'system\.pakages'.*'packages'"),
        ('[system]\nrequirements = ["a"]', r"mine\.toml:3: .*belongs above the first \[table\]"),
        ("python = 3.12", r"mine\.toml:2: 'python' must be text in quotes"),
        ('requirements = "a"', r"'requirements' must be a list"),
        ('requirements = [\n"a",\n"b=1"]', r"mine\.toml:4: 'requirements': 'b=1' is not a requirement"),
        ('requirements = ["a\\n--index-url x"]', r"one line of text"),
        ('[[overrides]]\nrequirement = "a==1"', r"'overrides\.reason' is missing"),
        ('[sources.a]\nurl = "https://example.test/a.whl"', r"`url` with `sha256`"),
        ('env = { "A B" = "1" }', r"not the name of an environment variable"),
        ('drop = ["torc"]', r"mine\.toml:2: 'drop': nothing called 'torc'"),
        ('toolchain = ["cuda-cccl"]', r"'toolchain' needs 'cuda'"),
        ("format = 2", r"has format 2"),
        ('env.PYTHONPATH = "/a:$PYTHONPATH"', r"PYTHONPATH names itself"),
        ("python = ", r"not valid TOML.*line 2"),
    ],
)
def test_a_mistake_is_named_with_its_file_and_line(load, line, expected):
    with pytest.raises(InputError, match=expected):
        load(f'extends = "_mybase"\n{line}\n')


def test_an_address_with_a_password_is_refused_without_repeating_it(load):
    with pytest.raises(InputError, match="netrc") as raised:
        load(f'extends = "_mybase"\n[sources.a]\nurl = "https://me:hunter2@x.test/a"\nsha256 = "{"0" * 64}"')
    assert "hunter2" not in raised.value.message


def test_an_unknown_parent_gets_the_nearest_spelling(load):
    with pytest.raises(InputError, match=r"mine\.toml:1: 'extends'") as raised:
        load('extends = "vlm"')
    assert raised.value.hint == "Did you mean 'vllm'?"


def test_a_circle_of_parents_is_shown(load):
    with pytest.raises(InputError, match="mine -> a -> mine"):
        load('extends = "a"', a='extends = "mine"')


@pytest.mark.parametrize(("alias", "name"), [("cu128+torch2.8+vllm0.11", "vllm"), ("sglang0.5.4", "sglang")])
def test_an_alias_selects_its_variant(tmp_path, alias, name):
    assert Workspace.open(tmp_path).lock(alias).variant == name


def test_a_broken_file_does_not_hide_the_advice_for_an_unknown_name(load, tmp_path):
    load(BASE, broken="python = ")
    with pytest.raises(InputError, match="no variant 'sglan'") as raised:
        Workspace.open(tmp_path).variant("sglan")
    assert "'sglang'" in raised.value.hint


def test_a_changed_variant_has_a_stale_lock(load, tmp_path):
    load('extends = "tiny"\nrequirements = ["rich"]', name="tiny")
    with pytest.raises(VerdictError, match="stale") as raised:
        Workspace.open(tmp_path).lock("tiny")
    assert raised.value.hint == "Run `rlbake lock tiny`."
