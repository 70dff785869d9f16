"""The lock's Python packages as a hashed requirements.txt, for pip and for scanners."""

from urllib.parse import quote

from rlbake.model.lock import Lock, Package
from rlbake.model.platform import PLATFORM


def render(lock: Lock) -> str:
    lines = [
        f"# The Python packages of the '{lock.variant}' variant. Written by `rlbake lock`: do not edit.",
        f"# For Python {lock.python} on Linux {PLATFORM.name}: pip install --no-deps -r requirements.txt",
    ]
    lines += [f"# Overridden: {override.requirement}" for override in lock.overrides]
    lines += [f"# Not applied by pip: the patch {patch.package}/{patch.name}" for patch in lock.patches]
    lines += [f"# Not listed: the add-on {addon.name} {addon.version}" for addon in lock.addons]
    # One line with no hash would make pip refuse the whole file, and pip can't hash a commit or a folder.
    lines += [
        f"# Install afterwards, with --no-deps: {_unhashed(p)}" for p in lock.packages if p.git or p.path
    ]
    lines += [f"{_pin(p)} --hash=sha256:{p.sha256}" for p in lock.packages if not (p.git or p.path)]
    return "\n".join(lines) + "\n"


def _fragment(package: Package) -> str:
    return f"#subdirectory={quote(package.subdirectory)}" if package.subdirectory else ""


def _pin(package: Package) -> str:
    if package.url:
        return f"{package.name} @ {package.url}{_fragment(package)}"
    return f"{package.name}=={package.version}"


def _unhashed(package: Package) -> str:
    if package.git:
        return f"{package.name} @ git+{package.git}@{package.commit}{_fragment(package)}"
    return "/".join(filter(None, (".", package.path, package.subdirectory)))
