"""Sessions for the project, and four for each file in variants/. Options for the command follow `--`.

All run in .venv, which is made from hashed requirements on first use, so any nox will do.
"""

import sys
from pathlib import Path

import nox

nox.options.sessions = ["lint", "tests"]
nox.options.default_venv_backend = "none"

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = "scripts/tool_environment.py"
VARIANTS = sorted(path.stem for path in ROOT.glob("variants/[!_.]*.toml"))
IN_PARALLEL = ("--numprocesses", "auto", "--maxprocesses", "8", "--dist", "loadgroup")
VERBS = {
    "lock": "Lock {} and render its Dockerfile.",
    "build": "Build the image of {}.",
    "smoke": "Run the smoke job on {}.",
    "publish": "Publish {}: -- --registry REGISTRY",
}


def run(session: nox.Session, program: str, *arguments: str) -> None:
    session.run(sys.executable, ENVIRONMENT, "install", log=False)
    session.run(str(ROOT / ".venv/bin" / program), *arguments)


def relock(session: nox.Session, *variants: str) -> None:
    run(session, "rlbake", "lock", *variants, *session.posargs)
    run(session, "rlbake", "render", *variants, *({"--check", "--check-drift"} & set(session.posargs)))


@nox.session
def lock(session: nox.Session) -> None:
    """Lock every variant and render its Dockerfile. With `-- --check-drift`, only look for drift."""
    relock(session)


@nox.session
def render(session: nox.Session) -> None:
    """Render every variant's Dockerfile."""
    run(session, "rlbake", "render", *session.posargs)


@nox.session
def check(session: nox.Session) -> None:
    """Look for incompatibilities in every variant."""
    for variant in VARIANTS:
        run(session, "rlbake", "check", variant, *session.posargs)


@nox.session
def lint(session: nox.Session) -> None:
    """Run ruff on everything, and mypy and the import contract on the source."""
    run(session, "ruff", "check")
    run(session, "ruff", "format", "--check")
    run(session, "mypy")
    run(session, "lint-imports")


@nox.session
def tests(session: nox.Session) -> None:
    """Run the quick tests, on all cores. Those that need an engine are skipped without one."""
    run(session, "pytest", *IN_PARALLEL, "-m", "not slow", *session.posargs)


@nox.session(name="test-slow")
def slow_tests(session: nox.Session) -> None:
    """Run the tests that take more than a few seconds each."""
    run(session, "pytest", *IN_PARALLEL, "-m", "slow", *session.posargs)


@nox.session
def stacks(session: nox.Session) -> None:
    """Build and test the real variants. Needs an engine, and tens of gigabytes."""
    run(session, "pytest", "--override-ini", "testpaths=tests/stacks", *session.posargs)


@nox.session
def bench(session: nox.Session) -> None:
    """Measure the direct builder beside a plain Dockerfile."""
    run(session, "python", "-m", "benchmarks", *session.posargs)


@nox.session(name="bench-doctor")
def bench_doctor(session: nox.Session) -> None:
    """Measure how long doctor takes to answer public reports."""
    run(session, "python", "-m", "benchmarks.doctor", *session.posargs)


@nox.session
def accuracy(session: nox.Session) -> None:
    """Compare `rlbake check` with real imports."""
    run(session, "python", "-m", "benchmarks.accuracy", *session.posargs)


@nox.session(name="lock-tool")
def lock_tool(session: nox.Session) -> None:
    """Pin rlbake's own requirements, after a change to pyproject.toml."""
    run(session, "python", ENVIRONMENT, "lock", *session.posargs)


def add_session(verb: str, variant: str) -> None:
    def act(session: nox.Session) -> None:
        if verb == "lock":
            relock(session, variant)
        else:
            run(session, "rlbake", verb, variant, *session.posargs)

    act.__doc__ = VERBS[verb].format(variant)
    nox.session(name=f"{verb}-{variant}")(act)


for verb in VERBS:
    for variant in VARIANTS:
        add_session(verb, variant)
