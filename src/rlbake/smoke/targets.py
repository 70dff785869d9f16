"""The two places where the job runs: a container of the image, or a Python on this machine."""

import hashlib
import os
import shutil
import socket
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Protocol

from rlbake.base.errors import InputError
from rlbake.base.progress import say
from rlbake.engine import Engine, Mount, RunRequest, Runtime, gpu_environment, process
from rlbake.engine.request import GPU_LIMITS, ROOT
from rlbake.model.lock import IN_IMAGE, Lock
from rlbake.model.plan import HOME
from rlbake.model.variant import prepended
from rlbake.smoke import identity
from rlbake.smoke.job import causes, contents
from rlbake.smoke.job.spec import Spec
from rlbake.smoke.job.steps import STEPS
from rlbake.smoke.options import Options, make_spec, model_name
from rlbake.smoke.report import Subject

_PACKAGE = "rlbake_smoke"
_ARGUMENTS = ("-m", f"{_PACKAGE}.supervisor", "job.json")
_IMAGE_PYTHON = Path("/opt/venv/bin/python")
_MOUNTS = "/run/rlbake"


@dataclass(frozen=True)
class Job:
    options: Options
    model: Path | None
    """The model's folder, unless it is a tiny one."""
    code: Path
    """An empty folder, for the job's code and spec."""
    logs: Path


class Target(Protocol):
    @property
    def mode(self) -> Literal["container", "here"]: ...
    @property
    def lock(self) -> Lock | None: ...
    @property
    def subject(self) -> Subject: ...

    def run(self, job: Job, on_line: Callable[[str], None]) -> str:
        """Run the job to its end, and say how its process ended."""


def _lay_out(spec: Spec, folder: Path) -> None:
    skipped = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(__file__).with_name("job"), folder / _PACKAGE, ignore=skipped)
    spec.write(folder / "job.json")
    folder.chmod(0o755)


def _passed_on(options: Options) -> dict[str, str]:
    """The user's own settings, so that the job tests the kernels that their run will use."""
    lineage = options.trainer.lineage if options.trainer else ()
    patterns = (*gpu_environment.TUNING, *(pattern for part in lineage for pattern in part.variables))
    # The job starts its own server, on a port of its choice, in a container with no network.
    env = {
        name: value
        for name, value in gpu_environment.matching(os.environ, patterns).items()
        if not name.endswith(("_API_KEY", "_HOST_IP", "_PORT"))
    }
    if env:
        say(f"Passing on from your environment: {', '.join(sorted(env))}")
    return env


def container_request(image: str, job: Job, *, rootless: bool = False) -> RunRequest:
    options = job.options
    mounts = [Mount(job.code, f"{_MOUNTS}/job"), Mount(job.logs, f"{_MOUNTS}/logs", writable=True)]
    if job.model:
        # File by file: in the hub's cache each is a link that leads out of the folder.
        files = sorted(file for file in job.model.iterdir() if file.is_file())
        mounts += [Mount(file, f"{_MOUNTS}/model/{file.name}") for file in files]
    if options.editable:
        mounts.append(Mount(options.editable, f"{_MOUNTS}/checkout"))
    on_gpu = options.device == "cuda"
    return RunRequest(
        image=image,
        command=("python", *_ARGUMENTS),
        workdir=f"{_MOUNTS}/job",
        mounts=mounts,
        env=_passed_on(options) if on_gpu else {},
        user=ROOT,  # Whatever user the image names, the job must be able to write its logs.
        network="none",
        hostname="localhost",  # Ray and torch look their own name up, and there is no DNS.
        gpus=options.gpus if on_gpu else "",
        # Ray's object store, NCCL and trainers' weight transfers all use shared memory; Docker gives 64 MB.
        shm_bytes=8 << 30,
        ulimits=GPU_LIMITS if on_gpu and not rootless else {},
        memory_bytes=options.memory_bytes,
        # A backstop: the supervisor limits each step.
        time_limit=options.time_limit * (sum(step.weight for step in STEPS) + options.rounds) + 120,
    )


def _as_the_user(request: RunRequest, runtime: Runtime, scratch: Path) -> RunRequest:
    """The request for Apptainer or enroot, where the image is read-only and the host keeps its name."""
    (scratch / "home").mkdir()
    (scratch / "hosts").write_text(f"127.0.0.1 localhost {socket.gethostname()}\n")
    mounts = [*request.mounts, Mount(scratch / "home", HOME, writable=True)]
    if isolated := runtime.can_isolate_network(request.image):
        mounts.append(Mount(scratch / "hosts", "/etc/hosts"))
    else:
        say(f"{runtime.name} cannot isolate the network here, so the job runs on this machine's network.")
    return replace(
        request,
        user="",
        mounts=mounts,
        env={**request.env, "HOME": HOME, "USER": "rlbake"},
        network="none" if isolated else "host",
        hostname="",
        ulimits={"nofile": 1 << 20, **request.ulimits},
    )


@dataclass(frozen=True)
class Container:
    engine: Engine | Runtime
    image_id: str
    """For a runtime, the path of the image's file."""
    lock: Lock
    subject: Subject
    mode: Literal["container"] = "container"

    @classmethod
    def of(cls, engine: Engine, reference: str) -> "Container":
        found = engine.inspect(reference)
        if not found:
            raise InputError(f"The engine has no image '{reference}'.", "Build it or pull it first.")
        # By its id from here on, so that a tag which moves meanwhile cannot change what is tested.
        text = engine.read_file(found.id, IN_IMAGE)
        digests = {"digest": engine.identity(found.id), "lock": hashlib.sha256(text).hexdigest()}
        lock = Lock.loads(text, f"{IN_IMAGE} in {reference}")
        return cls(engine, found.id, lock, Subject(reference=reference, **digests))

    @classmethod
    def of_file(cls, runtime: Runtime, path: Path, built: Subject | None = None) -> "Container":
        """`built` names the image that rlbake wrote the file from. Any other is known by its contents."""
        runtime, file = runtime.without_additions(), str(path.resolve())
        text = runtime.read_file(file, IN_IMAGE)
        lock = Lock.loads(text, f"{IN_IMAGE} in {path}")
        if not built:
            say("Hashing the image's files, to tie the report to it")
            script = Path(contents.__file__).read_text(encoding="utf-8")
            total = runtime.output(file, [str(_IMAGE_PYTHON), "-ISc", script]).decode().strip()
            built = Subject(reference=path.name, contents=total)
        return cls(runtime, file, lock, built.model_copy(update={"lock": hashlib.sha256(text).hexdigest()}))

    def run(self, job: Job, on_line: Callable[[str], None]) -> str:
        spec = make_spec(
            job.options,
            self.lock,
            in_image=True,
            model=f"{_MOUNTS}/model" if job.model else model_name(job.options, self.lock),
            logs=f"{_MOUNTS}/logs",
            editable=f"{_MOUNTS}/checkout" if job.options.editable else None,
        )
        _lay_out(spec, job.code)
        if isinstance(self.engine, Engine):
            request = container_request(self.image_id, job, rootless=self.engine.about.rootless)
            result = self.engine.run(request, on_line)
        else:
            with tempfile.TemporaryDirectory(prefix="rlbake-", ignore_cleanup_errors=True) as scratch:
                request = _as_the_user(container_request(self.image_id, job), self.engine, Path(scratch))
                result = self.engine.run(request, on_line)
        if result.out_of_memory:
            return "ran out of memory"
        return "ran past its time limit" if result.timed_out else causes.ending(result.exit_code)


def find_python(asked: str | None) -> Path:
    """The one asked for, else the image's, else the active environment's. Links are not followed."""
    active = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
    in_image = str(_IMAGE_PYTHON) if Path(IN_IMAGE).is_file() else None
    name = asked or in_image or active or "python3"
    found = shutil.which(f"{name}/bin/python" if Path(name, "bin/python").exists() else name)
    if not found:
        raise InputError(
            f"There is no Python at '{name}'.", "Give --python an interpreter or its environment."
        )
    return Path(found).absolute()


def image_lock(python: Path) -> Lock | None:
    """The lock of the image that this is running in, if `python` is that image's."""
    inside = python.parent == _IMAGE_PYTHON.parent and Path(IN_IMAGE).is_file()
    return Lock.read(Path(IN_IMAGE)) if inside else None


def stated_env(lock: Lock | None, present: dict[str, str]) -> dict[str, str]:
    """The variant's variables, with a value such as '/my/bin:$PATH' put in front of the present one."""
    env = dict(lock.env) if lock else {}
    for name, value in env.items():
        if front := prepended(name, value):
            env[name] = os.pathsep.join(filter(None, [front, present.get(name)]))
    return env


@dataclass(frozen=True)
class Here:
    python: Path
    lock: Lock | None
    subject: Subject
    mode: Literal["here"] = "here"

    @classmethod
    def of(cls, python: Path, lock: Lock | None) -> "Here":
        if not image_lock(python):
            return cls(python, lock, Subject())
        say("Hashing the image's files, to tie the report to it")
        digest = hashlib.sha256(Path(IN_IMAGE).read_bytes()).hexdigest()
        return cls(python, lock, Subject(lock=digest, contents=identity.contents_on_disk(Path("/"))))

    def run(self, job: Job, on_line: Callable[[str], None]) -> str:
        spec = make_spec(
            job.options,
            self.lock,
            in_image=self.subject.lock is not None,
            model=str(job.model or model_name(job.options, self.lock)),
            logs=str(job.logs),
            editable=str(job.options.editable) if job.options.editable else None,
        )
        _lay_out(spec, job.code)
        env = os.environ | {"PATH": os.pathsep.join([str(self.python.parent), *os.get_exec_path()])}
        env.pop("PYTHONSAFEPATH", None)
        if self.subject.contents:
            # The report vouches for the image's files, so no others may stand in for them.
            env = {name: value for name, value in env.items() if name != "PYTHONPATH"}
            env |= {"PYTHONNOUSERSITE": "1", **stated_env(self.lock, env)}
        return causes.ending(process.run([self.python, *_ARGUMENTS], env, on_line, cwd=job.code).exit_code)
