"""Turns a plan into a Dockerfile, through the shipped template or the workspace's extension of it."""

import re
import textwrap
import traceback
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2
from jinja2.sandbox import SandboxedEnvironment

from rlbake.errors import InputError, did_you_mean
from rlbake.files import read_text
from rlbake.plan import COMMAND, WORKDIR, Plan
from rlbake.workspace import SHIPPED, Workspace

TEMPLATE = "Dockerfile.j2"
# The name by which a workspace's template extends the shipped one.
ORIGINAL = f"rlbake/{TEMPLATE}"
_SHIPPED_TEMPLATE = SHIPPED / "templates" / TEMPLATE
_FOLDERS = {"gpu": "torch", "large": "large", "small": "small", "volatile": "trainer"}
_NAMES_SHOWN = 12


@dataclass(frozen=True)
class WheelGroup:
    """The wheels of one RUN, in the order in which they are installed."""

    folder: str
    """Under wheels/ in the build context."""
    names: tuple[str, ...]
    summary: str


def _listed(pins: Sequence[str]) -> str:
    if len(pins) <= _NAMES_SHOWN:
        return ", ".join(pins)
    return f"{', '.join(pins[:3])} and {len(pins) - 3} more"


def wheel_groups(plan: Plan) -> list[WheelGroup]:
    """The plan's wheel layers, joined by tier. BuildKit would gain nothing from more steps."""
    patched = {patch.package for patch in plan.lock.patches}
    groups = []
    for tier, folder in _FOLDERS.items():
        packages = [package for layer in plan.layers if layer.tier == tier for package in layer.packages]
        pins = [
            f"{package.name} {package.version}{' (patched)' if package.name in patched else ''}"
            for package in sorted(packages, key=lambda package: -(package.size or 0))
        ]
        if packages:
            groups.append(WheelGroup(folder, tuple(package.name for package in packages), _listed(pins)))
    return groups


def addon_groups(plan: Plan) -> list[WheelGroup]:
    return [
        WheelGroup(f"addon-{addon.name}", (addon.name,), f"Add-on: {addon.name} {addon.version}")
        for addon in plan.addons
    ]


def _word(text: str) -> str:
    if not re.fullmatch(r"[\w.-]+", text, re.ASCII):
        raise InputError(f"{text!r} cannot be a name in a Dockerfile.", "Run `rlbake lock` again.")
    return text


def _quote(text: str, before: str = "") -> str:
    """`text` as one literal value. With `before`, it goes in front of that variable's present value."""
    if re.search(r"[\r\n\0]", text):
        raise InputError(f"{text!r} cannot be a value in a Dockerfile.", "Keep it to one line.")
    escaped = re.sub(r'[\\"$]', r"\\\g<0>", text)
    rest = "${NAME:+:${NAME}}".replace("NAME", _word(before)) if before else ""
    return f'"{escaped}{rest}"'


def _comment(text: str) -> str:
    return " ".join(text.split()).rstrip("\\ ")


def _install(group: WheelGroup) -> str:
    heading = textwrap.wrap(_comment(group.summary), 106, break_on_hyphens=False)
    return "".join(f"# {line}\n" for line in heading) + (
        f"RUN --mount=source=wheels/{_word(group.folder)},target=/run/wheels \\\n"
        "    --mount=source=tools,target=/run/tools sh /run/tools/install-wheels"
    )


def _override(workspace: Workspace, variant: str) -> Path | None:
    for name in (f"Dockerfile.{variant}.j2", TEMPLATE):
        path = workspace.root / "templates" / name
        # A checkout of rlbake is a workspace too, and holds the shipped template itself.
        if path.is_file() and read_text(path) != read_text(_SHIPPED_TEMPLATE):
            return path
    return None


def overridden(workspace: Workspace, variant: str) -> bool:
    """Whether the workspace changes this variant's Dockerfile, which only BuildKit can then build."""
    return _override(workspace, variant) is not None


def _environment(workspace: Workspace) -> jinja2.Environment:
    def load(name: str) -> tuple[str, str, None] | None:
        path = _SHIPPED_TEMPLATE if name == ORIGINAL else workspace.root / "templates" / name
        return (read_text(path), str(path), None) if path.is_file() and ".." not in Path(name).parts else None

    environment = SandboxedEnvironment(
        loader=jinja2.FunctionLoader(load),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"quote": _quote, "word": _word, "comment": _comment}
    return environment


def _require_known_blocks(template: jinja2.Template, path: Path) -> None:
    # Jinja passes over a block that the parent lacks, and text outside any block, without a word.
    environment = template.environment
    parsed = environment.parse(read_text(path))
    if not parsed.find(jinja2.nodes.Extends):
        if not re.search(r"(?im)^\s*FROM\s", read_text(path)):
            raise InputError(
                f"{path} neither extends a template nor has a FROM line.",
                f'Begin it with {{% extends "{ORIGINAL}" %}}.',
            )
        return
    known = list(environment.get_template(ORIGINAL).blocks)
    for node in parsed.body:
        if isinstance(node, jinja2.nodes.Block) and node.name not in known:
            raise InputError(
                f"{path}:{node.lineno}: the Dockerfile has no block '{node.name}'.",
                did_you_mean(node.name, known) or f"Its blocks are: {', '.join(known)}.",
            )
        if isinstance(node, jinja2.nodes.Output):
            for part in node.nodes:
                if not isinstance(part, jinja2.nodes.TemplateData) or re.search(r"(?m)^\s*[^#\s]", part.data):
                    raise InputError(
                        f"{path}:{part.lineno}: text outside a block would be left out of the Dockerfile.",
                        "Put it between {% block steps %} and {% endblock %}.",
                    )


def _template_error(error: Exception, path: Path) -> InputError:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename.endswith(".j2")]
    where = f"{frames[-1].filename}:{frames[-1].lineno}" if frames else str(path)
    if isinstance(error, jinja2.TemplateNotFound | RecursionError):
        cause = (
            "it extends itself" if isinstance(error, RecursionError) else f"there is no template '{error}'"
        )
        return InputError(f"{where}: {cause}.", f'The shipped template is "{ORIGINAL}".')
    return InputError(f"{where}: {error}", "docs/dockerfile.md lists a template's blocks and variables.")


def dockerfile(workspace: Workspace, plan: Plan) -> str:
    base = plan.lock.base_image
    variables = {
        "plan": plan,
        "lock": plan.lock,
        "base_image": f"{base.reference.partition('@')[0]}@{base.digest}" if base else "",
        "archives": [layer.name for layer in plan.layers if layer.kind != "wheels"],
        "groups": wheel_groups(plan),
        "addons": addon_groups(plan),
        "install": _install,
        "extended": plan.search_paths() if base else {},
        "workdir": WORKDIR,
        "command": COMMAND,
    }
    environment, override = _environment(workspace), _override(workspace, plan.lock.variant)
    if override is None:
        text = environment.get_template(ORIGINAL).render(variables)
    else:
        try:
            template = environment.get_template(override.name)
            _require_known_blocks(template, override)
            text = template.render(variables)
        except (jinja2.TemplateError, RecursionError, TypeError, ValueError, ArithmeticError) as error:
            raise _template_error(error, override) from None
    return text.strip("\n") + "\n"


def dockerfile_path(workspace: Workspace, variant: str) -> Path:
    return workspace.root / "docker" / variant / "Dockerfile"
