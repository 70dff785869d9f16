"""`rlbake render`"""

import click

from rlbake.cli.commands import Invocation, invoked
from rlbake.cli.renamed import RenamedOption


@click.command("render")
@click.argument("variants", nargs=-1, metavar="[VARIANT]...")
@click.option(
    "--check-drift",
    "check",
    cls=RenamedOption,
    formerly="--check",
    is_flag=True,
    help="Write nothing; exit 1 if a Dockerfile is out of date.",
)
@invoked
def cli(invocation: Invocation, variants: tuple[str, ...], check: bool) -> int:
    """Write docker/VARIANT/Dockerfile from each variant's lock (default: the workspace's own variants)."""
    from rlbake.base.errors import InputError
    from rlbake.base.files import read_text, write_text
    from rlbake.base.progress import say
    from rlbake.build import render
    from rlbake.model.plan import make_plan

    workspace = invocation.workspace
    names = variants or workspace.own_names()
    if not names:
        raise InputError(
            f"{workspace.root} has no variants of its own.",
            f"Name one of {', '.join(workspace.names())}, or start a workspace with `rlbake init`.",
        )
    # All are rendered before any is written, so that a failure changes nothing.
    locks = [workspace.lock(name) for name in names]
    texts = {lock.variant: render.dockerfile(workspace, make_plan(lock)) for lock in locks}
    results = []
    for name, text in texts.items():
        path = render.dockerfile_path(workspace, name)
        if not check:
            if copy := render.set_aside(path):
                say(f"rlbake did not write {path}, so it is kept as {copy.name}.")
            status = "written" if write_text(path, text) else "current"
        elif not path.is_file():
            status = "missing"
        else:
            status = "current" if read_text(path) == text else "stale"
        results.append({"name": name, "path": str(path.relative_to(workspace.root)), "status": status})

    lines = [f"{result['path']}: {result['status']}" for result in results]
    drifted = [result["name"] for result in results if result["status"] in ("missing", "stale")]
    if drifted:
        lines.append(f"Run `rlbake render {' '.join(drifted)}`.")
    invocation.result({"variants": results}, "\n".join(lines))
    return 1 if drifted else 0
