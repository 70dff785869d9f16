"""What is built: the variant, the same with one version changed, and a variant with one huge wheel."""

import datetime
import json
import os
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path

from benchmarks.measuring import measure, rlbake
from rlbake.base.errors import InputError
from rlbake.base.files import write_text
from rlbake.model.lock import Lock, Package
from rlbake.store import Store
from rlbake.workspace import SHIPPED, Workspace


@dataclass(frozen=True)
class Subject:
    workspace: Path
    lock: Lock
    python: Path = Path(sys.executable)
    """The one whose rlbake is run."""

    def command(self, verb: str, *arguments: object) -> list[object]:
        """rlbake on this variant, without add-ons: those depend on another host."""
        without = [f"--without={addon.name}" for addon in self.lock.addons]
        arguments = ("-C", self.workspace, verb, self.lock.variant, *arguments, *without, "--json")
        return rlbake(*arguments, python=self.python)


def named(workspace: Workspace, name: str, folder: Path) -> Subject:
    """A shipped variant, or one of benchmarks/variants, which is locked in `folder`."""
    own = Path(__file__).with_name("variants") / f"{name}.toml"
    if not own.is_file():
        return shipped(workspace, name)
    write_text(folder / "variants" / own.name, own.read_text())
    measure(rlbake("-C", folder, "lock", name, "--no-check"))
    return Subject(folder, Workspace.open(folder).lock(name))


def shipped(workspace: Workspace, name: str) -> Subject:
    return Subject(workspace.root, workspace.lock(name))


def with_requirement(subject: Subject, requirement: str, folder: Path) -> Subject:
    """The subject locked again with one more requirement, as a user would do it. Other pins stay."""
    variant = subject.lock.variant
    if not (SHIPPED / f"variants/{variant}.toml").is_file():
        raise InputError(f"'{variant}' is only for --only command and --only sif.", "Give a shipped variant.")
    text = f'extends = "{variant}"\nas-of = {datetime.date.today()}\n'
    text += f"requirements = [{json.dumps(requirement)}]\n"
    write_text(folder / f"variants/{variant}.toml", text)
    measure(rlbake("-C", folder, "lock", variant, "--no-check", python=subject.python))
    return Subject(folder, Lock.read(folder / f"lockfiles/{variant}/lock.json"), subject.python)


def with_huge_wheel(small: Subject, size: int, store: Store, folder: Path) -> Subject:
    """`small`, and a wheel in `store` whose one member is `size` bytes that do not compress."""
    filename, info = "huge-1.0-py3-none-any.whl", "huge-1.0.dist-info"
    write_text(folder / "variants/huge.toml", f'extends = "{small.lock.variant}"\n')
    with zipfile.ZipFile(folder / filename, "w", zipfile.ZIP_DEFLATED, compresslevel=0) as wheel:
        with wheel.open("huge/weights.bin", "w", force_zip64=True) as member:
            block = os.urandom(1_000_000)
            for _ in range(size // len(block)):
                member.write(block)
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: huge\nVersion: 1.0\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", "")
    size = (folder / filename).stat().st_size
    huge = Package(
        name="huge", version="1.0", filename=filename, size=size, sha256=store.add(folder / filename)
    )
    workspace = Workspace.open(folder)
    variant = workspace.variant("huge")
    changes = {"variant": "huge", "description": variant.description, "inputs": workspace.inputs(variant)}
    lock = small.lock.model_copy(update=changes | {"packages": (*small.lock.packages, huge)})
    write_text(folder / "lockfiles/huge/lock.json", lock.dumps())
    return Subject(folder, lock)
