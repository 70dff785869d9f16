"""`rlbake catalogue`"""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from rlbake.base.errors import InputError, VerdictError
from rlbake.base.progress import say
from rlbake.cli.commands import Invocation, invoked
from rlbake.cli.renamed import RenamedOption

if TYPE_CHECKING:
    from rlbake.ci.catalogue import Entry


@click.command()
@click.option("--registry", metavar="R", help="List the images that are published here, with their evidence.")
@click.option(
    "--report",
    "reports",
    metavar="PATH",
    multiple=True,
    type=click.Path(path_type=Path),
    help="A smoke report from another machine, or a folder of them.",
)
@click.option(
    "--check-drift",
    "only_check",
    cls=RenamedOption,
    formerly="--check",
    is_flag=True,
    help="Change nothing; fail if it is stale. Works offline.",
)
@invoked
def cli(invocation: Invocation, registry: str | None, reports: tuple[Path, ...], only_check: bool) -> None:
    """Write docs/catalogue.md, docs/catalogue.json and the README's table of variants.

    It builds nothing. Digests come from `build --record`, and results from the smoke reports in the cache.
    """
    from rlbake import check
    from rlbake.base.files import read_text, write_text
    from rlbake.ci import catalogue, catalogue_pages
    from rlbake.publish import gate
    from rlbake.smoke import report as smoke

    workspace, store = invocation.workspace, invocation.store
    if only_check and (registry or reports):
        raise InputError(
            "--check-drift compares the catalogue with the locks alone.", "Leave the other options out."
        )
    last = catalogue.Catalogue.read(workspace.root / "docs/catalogue.json")
    known = [] if only_check else [*smoke.stored(store), *gate.load_reports(reports).values()]
    entries = []
    for name in workspace.own_names() or workspace.names():
        old = last.entry(name)
        if registry and (published := _published(invocation, registry, name)):
            entries.append(published)
        elif only_check and old and old.reference:
            entries.append(old)
        else:
            entry = catalogue.from_lock(workspace, lock := workspace.lock(name), known, old)
            if not only_check:
                report = check.check_lock(
                    lock,
                    store,
                    workspace.variant(name).accept,
                    without=entry.without,
                    workspace=workspace.root,
                )
                entry = entry.model_copy(update={"check": "passed" if report.passed else "failed"})
                if entry.digest is None:
                    say(f"{name} has no recorded digest: `rlbake build {name} --record` writes it.")
            entries.append(entry)

    fresh = catalogue.Catalogue(variants=tuple(entries))
    texts = {"docs/catalogue.json": fresh.dumps(), "docs/catalogue.md": catalogue_pages.page(fresh)}
    if (readme := workspace.root / "README.md").is_file():
        texts["README.md"] = catalogue_pages.with_table(read_text(readme), fresh)
    paths = {name: workspace.root / name for name in texts}
    stale = [name for name, path in paths.items() if not path.is_file() or read_text(path) != texts[name]]
    if only_check and stale:
        raise VerdictError(
            f"The catalogue is stale: {', '.join(stale)}.", "Run `rlbake catalogue` and commit it."
        )
    for name in stale:
        write_text(paths[name], texts[name])
        say(f"Wrote {paths[name]}")
    invocation.result(fresh.model_dump(mode="json"), catalogue_pages.table(fresh))


def _published(invocation: Invocation, registry: str, name: str) -> "Entry | None":
    from rlbake.ci import catalogue
    from rlbake.oci.registry import NotPublished
    from rlbake.publish.locate import locate
    from rlbake.publish.pull import summarise

    try:
        with locate(invocation.workspace, registry, name) as published:
            return catalogue.from_registry(summarise(published, None))
    except NotPublished as error:
        say(f"{error.message}, so it is listed from its lock.")
        return None
