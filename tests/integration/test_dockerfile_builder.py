"""BuildKit builds the rendered Dockerfile, and makes what the direct builder makes."""

import contextlib
import json
import shlex
import shutil
import subprocess
import uuid

import pytest
from support.index import serving
from support.layouts import read_layout
from support.made_images import make_image
from support.registry import running_registry

from rlbake.base.files import sha256_of
from rlbake.engine import RunRequest
from rlbake.engine.buildkit import buildx
from rlbake.oci.compare import INSTALLER_METADATA, differences

AWKWARD = """a "b" 'c' $HOME ${X:-y} `id` $(id) {{ 7 * 7 }} é # \\"""
EXTENDS = '{% extends "rlbake/Dockerfile.j2" %}'


def test_both_builders_make_the_same_tiny(tiny, rlbake, buildkit, tmp_path):
    before = buildkit.inspect(tiny.tag)
    rlbake("build", "tiny", "--builder", "dockerfile", "--no-load", "--oci", tmp_path).succeeded()

    direct, image = read_layout(tiny.oci), read_layout(tmp_path)
    assert image.config_digest != direct.config_digest
    assert differences(direct, image, INSTALLER_METADATA) == []
    assert buildkit.inspect(tiny.tag) == before


class Project:
    """A workspace with one variant."""

    def __init__(self, folder, rlbake, engine):
        self.folder, self.rlbake, self.engine, self.tags = folder, rlbake, engine, set()
        self.name = f"test-{uuid.uuid4().hex[:8]}"

    def write(self, relative, text):
        (self.folder / relative).parent.mkdir(exist_ok=True)
        (self.folder / relative).write_text(text, encoding="utf-8")

    def run(self, command, *arguments, **options):
        return self.rlbake(command, self.name, "--json", *arguments, cwd=self.folder, **options)

    def build(self, *arguments, **options):
        layout = self.folder / uuid.uuid4().hex
        built = self.run("build", "--no-check", "--oci", layout, *arguments, **options).succeeded().json
        self.tags |= {built["tag"], built["fixed_tag"]}
        return built, read_layout(layout)

    def shell(self, tag, script):
        result = self.engine.run(RunRequest(tag, ["sh", "-ec", script]))
        assert result.exit_code == 0, result.output
        return result.stdout.splitlines()

    @contextlib.contextmanager
    def overriding(self, block, text):
        self.write("templates/Dockerfile.j2", f"{EXTENDS}{{% block {block} %}}\n{text}\n{{% endblock %}}")
        try:
            yield
        finally:
            shutil.rmtree(self.folder / "templates")


@pytest.fixture(scope="module")
def project(tmp_path_factory, small, rlbake, buildkit, program):
    """All that a variant can do to a Dockerfile. Its registry and wheel host go once it is built."""
    made, scratch = (
        Project(tmp_path_factory.mktemp("project"), rlbake, buildkit),
        tmp_path_factory.mktemp("hosts"),
    )
    settings = {
        "Env": ["PATH=/base/bin:/usr/bin", "UV_REQUIRE_HASHES=1"],
        "User": "nobody",
        "Labels": {"b": "1"},
    }
    system = read_layout(small.oci).layers[0]
    with (
        running_registry(program("docker-registry"), scratch) as registry,
        serving(scratch / "index") as index,
    ):
        reference = registry.push(
            make_image(scratch, system, {"etc/base": b"locked\n"}, **settings), "base:1"
        )
        # The two rivals share a step of the Dockerfile, and trl has a later one.
        shared = {"rival-a": ["one", "two"], "rival-b": ["one", "two"], "trl": ["two"]}
        sources = ""
        for name, modules in shared.items():
            files = {f"{module}.py": f"def main():\n    print({name!r})\n" for module in modules}
            wheel = index.wheel(name, "1.0", files=files, scripts={"who": f"{modules[0]}:main"})
            sources += f'{name} = {{ url = "{index.file_url(wheel)}", sha256 = "{sha256_of(wheel)}" }}\n'
        made.write("files/note.txt", "copied\n")
        made.write(
            f"variants/{made.name}.toml",
            f'extends = "tiny"\nbase-image = "{reference}"\nrequirements = {json.dumps(list(shared))}\n'
            f"description = {json.dumps(AWKWARD)}\nenv = {{ AWKWARD = {json.dumps(AWKWARD)} }}\n"
            f'steps = ["COPY files/note.txt /etc/note", "RUN who > /etc/who"]\n[sources]\n{sources}',
        )
        made.run("lock", "--no-check", env=registry.env).succeeded()
        registry.push(make_image(scratch, system, {"etc/base": b"moved on\n"}, **settings), "base:1")
        made.direct = made.build(env=registry.env)
    yield made
    for tag in made.tags:
        buildkit.untag(tag)


PROBE = 'cat /etc/base /etc/note /etc/who; printf "%s\\n" "$PATH" "$AWKWARD"'
EXPECTED = ["locked", "copied", "trl", "/opt/venv/bin:/base/bin:/usr/bin", AWKWARD]


def test_steps_run_on_top_of_a_direct_image_of_the_locked_base(project, small):
    built, image = project.direct
    assert built["builder"] == "direct"
    assert {layer.digest for layer in read_layout(small.oci).layers[:2]} <= {
        each.digest for each in image.layers
    }
    assert project.shell(built["fixed_tag"], PROBE) == EXPECTED


def test_the_builders_agree_on_a_base_steps_awkward_text_and_rival_wheels(project):
    built, image = project.build("--builder", "dockerfile")
    assert built["conflicts"] == project.direct[0]["conflicts"] != []
    assert differences(project.direct[1], image, INSTALLER_METADATA) == []


def test_a_context_builds_with_no_network_and_no_registry(project, tmp_path):
    project.run("context", tmp_path / "a context").succeeded()
    written = project.run("context", tmp_path / "a context").succeeded().json  # It may be written again.
    script = " && ".join(written["commands"]).replace("docker buildx", shlex.join(buildx()))
    project.tags |= {written["tag"], script.rpartition("BASE=")[2]}

    done = subprocess.run(f"{script} --network=none", shell=True, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    assert project.shell(written["tag"], PROBE) == EXPECTED


def test_a_context_never_replaces_other_files(rlbake, tmp_path):
    (tmp_path / "Dockerfile").write_text("mine")
    done = rlbake("context", "tiny", tmp_path)
    assert (done.returncode, (tmp_path / "Dockerfile").read_text()) == (2, "mine")
    assert "not a build context" in done.stderr


def test_an_overridden_block_selects_the_dockerfile_builder(project):
    with project.overriding(
        "steps", "{{ super() }}RUN ls /sys/class/net | grep -c ^eth > /etc/cards || true"
    ):
        built, _ = project.build()
    assert built["builder"] == "dockerfile"
    assert project.shell(built["tag"], "cat /etc/note /etc/cards") == ["copied", "0"]


@pytest.mark.parametrize(
    ("step", "words"), [("RUN exit 7", "exit code: 7"), ("COPY absent /", "files/"), ("RUM true", "RUM")]
)
def test_a_step_that_fails_is_one_message(project, step, words):
    with project.overriding("steps", step):
        done = project.run("build", "--no-check")
    assert done.returncode == 2
    assert words in json.dumps(done.json["error"])
    assert "Traceback" not in done.stderr


def test_a_dead_engine_stops_the_dockerfile_builder_at_once(rlbake, tmp_path):
    done = rlbake("build", "tiny", "--builder", "dockerfile", env={"DOCKER_HOST": f"unix://{tmp_path}/none"})
    assert done.returncode == 3
    assert "No container engine answers" in done.stderr
