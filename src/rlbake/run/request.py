"""Decides how to start an image for training. Nothing here talks to an engine."""

import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from packaging.version import Version

from rlbake.base.errors import InputError, MachineError
from rlbake.engine import Mount, RunRequest, container_spec, gpu_environment
from rlbake.engine.command_lines import APPTAINER_PREFIX, CommandLine
from rlbake.engine.request import GPU_LIMITS, NO_SELINUX_LABEL
from rlbake.model.plan import HOME, WORKDIR
from rlbake.packages.reader.neighbours import PACKAGE_ROOTS
from rlbake.publish.labels import Stack
from rlbake.run.host import Host
from rlbake.store import Store, prune_lock

MODELS = "/var/cache/huggingface"
# Most JIT compilers keep their cache under the home folder, which outlives the container. Inductor does not.
CACHE_ENV = {"HF_HOME": MODELS, "TORCHINDUCTOR_CACHE_DIR": f"{HOME}/.cache/torchinductor"}
# What passes from the user's environment unasked: the fabric's settings, and the services that trainers use.
FORWARDED = (
    *("NCCL_*", "GLOO_*", "UCX_*", "FI_*", "RAY_*", "WANDB_*"),
    *("HF_TOKEN", "HF_ENDPOINT", "HF_HUB_OFFLINE", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"),
    *("http_proxy", "https_proxy", "no_proxy"),
    *gpu_environment.TUNING,
)


@dataclass(frozen=True)
class Editable:
    checkout: Path
    source: str
    """The folder inside it that goes on PYTHONPATH, such as "." or "src"."""
    packages: tuple[str, ...]

    @classmethod
    def read(cls, checkout: Path) -> "Editable":
        checkout = checkout.expanduser().resolve()
        hint = "Name the root of a checkout: the folder that holds the package."
        if not checkout.is_dir():
            raise InputError(f"--editable: {checkout} is not a folder.", hint)
        for source in ("src", *(str(Path(root)) for root in PACKAGE_ROOTS)):
            if packages := sorted(path.parent.name for path in (checkout / source).glob("*/__init__.py")):
                is_project = any((checkout / name).is_file() for name in ("pyproject.toml", "setup.py"))
                if (checkout / "__init__.py").is_file() and not is_project:
                    break
                return cls(checkout, source, tuple(packages))
        if (checkout / "__init__.py").is_file():
            raise InputError(f"--editable: {checkout} is the package itself.", f"Name {checkout.parent}.")
        raise InputError(f"--editable: {checkout} holds no Python package.", hint)


def parse_volume(text: str) -> Mount:
    """FOLDER, FOLDER:PATH or either with :ro. A lone folder keeps its path."""
    parts = text.split(":")
    mode = parts.pop() if len(parts) > 1 and parts[-1] in ("ro", "rw") else "rw"
    source = Path(parts[0]).expanduser().absolute()
    target = parts[1] if len(parts) == 2 else os.path.normpath(source)
    if not parts[0] or len(parts) > 2 or not target.startswith("/"):
        raise InputError(
            f"--volume: '{text}' cannot be read.", "Write FOLDER or FOLDER:/PATH, then :ro if wanted."
        )
    if not source.exists():
        raise InputError(f"--volume: {source} does not exist.", "Make it first, or correct the path.")
    return Mount(source, target, writable=mode == "rw")


def parse_variables(
    settings: Sequence[str], environment: Mapping[str, str], patterns: Sequence[str] = ()
) -> dict[str, str]:
    """The variables that match FORWARDED or `patterns`, and each NAME or NAME=VALUE of `settings`."""
    env = gpu_environment.matching(environment, (*FORWARDED, *patterns))
    for setting in settings:
        name, equals, value = setting.partition("=")
        if not name.isidentifier():
            raise InputError(f"--env: '{name}' cannot name a variable.", "Write NAME or NAME=VALUE.")
        if not equals and name not in environment:
            raise InputError(f"--env: {name} is not set here.", f"Set it, or write {name}=VALUE.")
        env[name] = value if equals else environment[name]
    return env


def choose_gpus(asked: str, stack: Stack, host: Host, *, local: bool) -> str:
    """`asked` as the engine takes it. `local` is whether the engine runs on `host`."""
    if asked == "none" or (asked == "auto" and not (stack.driver_floor and host.driver)):
        return ""
    if not (gpus := gpu_environment.visible_gpus(os.environ, asked)):
        return ""
    container_spec(RunRequest("", gpus=gpus))  # Refuses a spelling that no engine takes.
    if local and host.driver is None:
        raise MachineError(
            "GPUs were asked for, and this machine has no NVIDIA driver loaded.",
            "Check `nvidia-smi`, or run without them: --gpus none.",
        )
    if local and host.driver and int(host.driver.partition(".")[0]) < (stack.driver_floor or 0):
        raise MachineError(
            f"This machine's NVIDIA driver is {host.driver}; {stack.variant} (CUDA "
            f"{stack.versions.get('cuda')}) needs {stack.driver_floor} or later.",
            "Upgrade the driver, or choose a variant with an older CUDA (`rlbake list`).",
        )
    return gpus


def undeclared_gpus(stack: Stack, present: Iterable[str]) -> list[str]:
    """Of these compute capabilities, those that the image is not made for. Code for 8.0 also runs on 8.6."""
    declared = [Version(gpu.rstrip("af")) for gpu in stack.gpus]
    known = sorted({Version(gpu) for gpu in present if re.fullmatch(r"\d+\.\d", gpu)})
    fitting = {gpu for gpu in known for own in declared if own.major == gpu.major and own <= gpu}
    return [str(gpu) for gpu in known if declared and gpu not in fitting]


def lasting_folders(
    store: Store, stack: Stack, environment: Mapping[str, str], *, as_root: bool
) -> tuple[Path, Path]:
    """The container's home, with its JIT caches, and the user's own model cache."""
    # Each user of a shared cache has a home of their own. So has root, or it would leave files there that
    # the user's next run cannot write.
    owner = f"{os.getuid()}-root" if as_root else os.getuid()
    with prune_lock.using(store.root):  # From here until the command ends, `cache prune` spares the homes.
        home = store.directory("homes") / f"{stack.cache_name}-{owner}"
        home.mkdir(mode=0o700, exist_ok=True)
    caches = Path(environment.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    models = Path(environment.get("HF_HOME") or caches / "huggingface").expanduser()
    models.mkdir(parents=True, exist_ok=True)
    return home, models


@dataclass(frozen=True)
class Session:
    """What the user asked for, and the folders that outlive the container."""

    command: Sequence[str]
    working_folder: Path
    home: Path
    models: Path
    gpus: str = ""
    editables: Sequence[Editable] = ()
    volumes: Sequence[Mount] = ()
    env: Mapping[str, str] | None = None
    network: str = "host"
    as_root: bool = False


def request(
    image: str, image_env: Mapping[str, str], session: Session, host: Host, *, rootless: bool
) -> RunRequest:
    mounts = [
        Mount(session.working_folder, WORKDIR, writable=True),
        Mount(session.home, HOME, writable=True),
        Mount(session.models, MODELS, writable=True),
    ]
    # With no passwd entry, getpass (and so torch) takes the user's name from USER.
    env = (
        CACHE_ENV | {"HOME": HOME, "USER": "root" if session.as_root else host.user} | dict(session.env or {})
    )
    search_path = []
    for number, editable in enumerate(session.editables, 1):
        mounts.append(Mount(editable.checkout, target := f"/opt/editable/{number}", writable=True))
        search_path.append(str(PurePosixPath(target, editable.source)))
    if search_path:
        inherited = env.get("PYTHONPATH", image_env.get("PYTHONPATH"))
        env["PYTHONPATH"] = ":".join(filter(None, (*search_path, inherited)))
    by_target = {mount.target: mount for mount in (*mounts, *session.volumes)}

    # Ray opens a socket for each worker.
    ulimits = {"nofile": min(host.open_files, 1 << 20) if host.open_files > 0 else 1 << 20}
    if not rootless and (session.gpus or host.rdma_devices):
        ulimits |= GPU_LIMITS
    # In a rootless engine the container's root already is the user.
    as_user = not (session.as_root or rootless)
    return RunRequest(
        image=image,
        command=session.command,
        mounts=tuple(by_target.values()),
        env=env,
        user=f"{host.uid}:{host.gid}" if as_user else "",
        groups=tuple(map(str, host.groups)) if as_user else (),
        workdir=WORKDIR,
        network=session.network,
        gpus=session.gpus,
        # Ray's object store wants 30% of the memory, and data loaders more. Only what is used is taken.
        shm_bytes=host.memory_bytes // 2,
        ulimits=ulimits,
        devices=host.rdma_devices,
        capabilities=("IPC_LOCK",) if host.rdma_devices else (),
    )


def docker_command(run: RunRequest, environment: Mapping[str, str], *, selinux: bool = False) -> list[str]:
    """The same request for `docker`. A value from `environment` is left out: it may be a token."""

    def field(text: str) -> str:  # Docker reads these options as CSV.
        return '"' + text.replace('"', '""') + '"' if "," in text or '"' in text else text

    options = [("network", run.network), ("user", run.user), ("workdir", run.workdir)]
    options += [("gpus", field(run.gpus)), ("shm-size", str(run.shm_bytes))]
    options += [("group-add", group) for group in run.groups]
    options += [("ulimit", f"{name}={limit}") for name, limit in run.ulimits.items()]
    options += [("device", device) for device in run.devices]
    options += [("cap-add", capability) for capability in run.capabilities]
    options += [("security-opt", NO_SELINUX_LABEL)] if selinux else []
    for mount in run.mounts:
        fields = ["type=bind", field(f"src={mount.source}"), field(f"dst={mount.target}")]
        options.append(("mount", ",".join(fields + ([] if mount.writable else ["readonly"]))))
    options += [("env", n if environment.get(n) == value else f"{n}={value}") for n, value in run.env.items()]
    flags = [f"--{name}={value}" for name, value in options if value]
    return ["docker", "run", "--rm", "--init", "--interactive", *flags, run.image, *run.command]


def spell(command: Sequence[str]) -> str:
    """For a shell, with each option of `docker run` on a line of its own."""
    words = [shlex.quote(word) for word in command]
    end = next(index for index, word in enumerate(command[2:], 2) if not word.startswith("--"))
    return " \\\n  ".join([" ".join(words[:5]), *words[5:end], " ".join(words[end:])])


def spell_with_settings(line: CommandLine, environment: Mapping[str, str]) -> str:
    """For a shell. A value from `environment` is named and not shown: it may be a token."""
    settings = []
    for name, value in line.env.items():
        own = name.removeprefix(APPTAINER_PREFIX)
        settings.append(
            f'{name}="${own}"' if environment.get(own) == value else f"{name}={shlex.quote(value)}"
        )
    return " \\\n  ".join([*settings, shlex.join(line.words)])
