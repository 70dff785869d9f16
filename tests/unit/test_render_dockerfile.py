import codecs
import re
import shutil

import pytest
from support.cli import REPOSITORY

from rlbake.base.errors import InputError
from rlbake.build import render
from rlbake.model.lock import BaseImage
from rlbake.model.plan import make_plan
from rlbake.workspace import Workspace

SHIPPED = Workspace.open(REPOSITORY)
EXTENDS = '{% extends "rlbake/Dockerfile.j2" %}\n'


@pytest.fixture
def workspace(tmp_path):
    (tmp_path / "templates").mkdir()
    return Workspace.open(tmp_path)


def rendered(workspace, variant="tiny", without=(), **changes):
    return render.dockerfile(workspace, make_plan(SHIPPED.lock(variant).model_copy(update=changes), without))


def instructions(text):
    joined = re.sub(r"\s*\\\n\s*", " ", re.sub(r"(?m)^#.*\n", "", text))
    return [line for line in joined.splitlines() if line]


@pytest.mark.parametrize("name", SHIPPED.names())
def test_each_committed_dockerfile_is_current_and_short(name):
    text = render.dockerfile_path(SHIPPED, name).read_text()
    assert text == rendered(SHIPPED, name), f"Run `rlbake render {name}`."
    assert len(text.splitlines()) < 100


def test_steps_go_from_stable_to_volatile_and_settings_follow_them(workspace):
    steps = [
        re.search(r"(?:layers|wheels)/([\w-]+)|$", line)[1]
        for line in instructions(rendered(workspace, "vllm"))
    ]
    assert steps[1:11] == [
        *("system", "python", "cuda", "torch", "large", "small", "trainer"),
        *("cuda-links", "lock", "addon-flash-attn"),
    ]
    assert "wheels/addon" not in rendered(workspace, "vllm", without=["flash-attn"])


def test_wheels_are_installed_in_the_plans_order():
    plan = make_plan(SHIPPED.lock("vllm"), ["flash-attn"])
    planned = [package.name for layer in plan.layers for package in layer.packages if layer.kind == "wheels"]
    assert [name for group in render.wheel_groups(plan) for name in group.names] == planned


def test_a_base_image_is_pinned_and_keeps_its_search_paths(workspace):
    digest = "sha256:" + "a" * 64
    base = BaseImage(reference="registry.example/base:1", digest=digest)
    lines = instructions(rendered(workspace, base_image=base, system=None))
    assert lines[:2] == [f'ARG BASE="registry.example/base:1@{digest}"', "FROM ${BASE}"]
    assert 'ENV PATH="/opt/venv/bin${PATH:+:${PATH}}"' in lines


def test_text_from_a_variant_adds_no_instruction_and_is_no_template(workspace):
    text = '" {{ 7 * 7 }} $HOME \\'
    lines = instructions(rendered(workspace, description=text, env={"A": text}))
    assert 'ENV A="\\" {{ 7 * 7 }} \\$HOME \\\\"' in lines
    assert len(lines) == len(instructions(rendered(workspace))) + 1


@pytest.mark.parametrize("env", [{"A": "1\nRUN false"}, {"A=1\nRUN false #": "1"}])
def test_a_lock_edited_to_hold_a_line_break_is_refused(workspace, env):
    with pytest.raises(InputError, match="in a Dockerfile"):
        rendered(workspace, env=env)


def test_a_workspace_changes_a_block_for_all_variants_or_for_one(workspace):
    assert not render.overridden(workspace, "tiny")
    templates = workspace.root / "templates"
    (templates / "Dockerfile.j2").write_text(EXTENDS + "{% block steps %}RUN all{% endblock %}")
    one = '{% extends "Dockerfile.j2" %}\n'
    one += "{% block steps %}\n{{ super() }}\nRUN {{ lock.variant }}\n{% endblock %}\n"
    (templates / "Dockerfile.tiny.j2").write_bytes(codecs.BOM_UTF8 + one.replace("\n", "\r\n").encode())

    assert render.overridden(workspace, "vllm")
    assert instructions(rendered(workspace, "vllm")) == [*instructions(rendered(SHIPPED, "vllm")), "RUN all"]
    assert instructions(rendered(workspace))[-2:] == ["RUN all", "RUN tiny"]


def test_a_copy_of_the_shipped_template_is_no_override(workspace):
    shutil.copy(REPOSITORY / "templates/Dockerfile.j2", workspace.root / "templates")
    assert not render.overridden(workspace, "tiny")


@pytest.mark.parametrize(
    ("template", "message", "hint"),
    [
        (EXTENDS + "{% block step %}{% endblock %}", r"j2:2: .* no block 'step'", "'steps'"),
        (EXTENDS + "RUN lost", r"j2:2: text outside a block", "block steps"),
        (EXTENDS + "{% block steps %}\n{{ lok }}{% endblock %}", r"j2:3: 'lok' is undefined", "variables"),
        (EXTENDS + "{% block steps %}{{ install('small') }}{% endblock %}", r"j2:2: 'str'", "variables"),
        (EXTENDS + "{% block steps %}", r"j2:2: Unexpected end", "blocks"),
        ('{% extends "Dockerfile.j2" %}', "extends itself", "rlbake/Dockerfile.j2"),
        ('{% extends "base.j2" %}', "no template 'base.j2'", "rlbake/Dockerfile.j2"),
        ("{% block steps %}RUN true{% endblock %}", "neither extends", "extends"),
    ],
)
def test_a_mistake_in_a_template_is_located(workspace, template, message, hint):
    (workspace.root / "templates/Dockerfile.j2").write_text(template)
    with pytest.raises(InputError, match=message) as raised:
        rendered(workspace)
    assert hint in raised.value.hint


def test_render_writes_and_check_finds_drift_without_writing(rlbake, tmp_path):
    path = tmp_path / "docker/tiny/Dockerfile"

    def render_tiny(*options):
        done = rlbake("render", "tiny", "--json", *options, cwd=tmp_path)
        return done.returncode, done.json["variants"][0]["status"]

    assert render_tiny("--check") == (1, "missing")
    assert render_tiny() == (0, "written")
    assert render_tiny("--check") == (0, "current")
    path.write_text("FROM edited\n")
    assert render_tiny("--check") == (1, "stale")
    assert path.read_text() == "FROM edited\n"
    assert render_tiny() == (0, "written")
    assert path.with_suffix(".orig").read_text() == "FROM edited\n"
