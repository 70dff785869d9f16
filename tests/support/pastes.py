"""Writes a set of pins, and a failure, in the shapes in which people paste them."""

from collections.abc import Callable, Mapping

Pins = Mapping[str, str]


def freeze(pins: Pins) -> str:
    return "".join(f"{name.replace('-', '_')}=={version}\n" for name, version in pins.items())


def hashed(pins: Pins) -> str:
    return "".join(
        f"{name}=={version} \\\n    --hash=sha256:{'ab' * 32}\n    # via nothing-else==9.9\n"
        for name, version in pins.items()
    )


def pip_list(pins: Pins) -> str:
    rows = [("Package", "Version"), ("-" * 40, "-" * 12), *pins.items()]
    return "".join(f"{name:40} {version}\n" for name, version in rows)


def conda_list(pins: Pins) -> str:
    rows = [("libgcc", "14.2.0", "h767d61c_2", "conda-forge")]
    rows += [(name, version, "pypi_0", "pypi") for name, version in pins.items()]
    header = "# packages in environment at /opt/envs/train:\n#\n# Name    Version    Build  Channel\n"
    return header + "".join(f"{a:30} {b:16} {c:>12}  {d}\n" for a, b, c, d in rows)


def conda_export(pins: Pins) -> str:
    head = "name: train\nchannels:\n  - conda-forge\ndependencies:\n  - openssl=3.4.1=h7b32b05_0\n  - pip:\n"
    return head + "".join(f"      - {name}=={version}\n" for name, version in pins.items())


def collect_env(pins: Pins) -> str:
    rows = "".join(f"[pip3] {name}=={version}\n" for name, version in pins.items())
    return f"Versions of relevant libraries:\n{rows}[conda] Could not collect\n"


def install_log(pins: Pins) -> str:
    return "Successfully installed " + " ".join(f"{name}-{version}" for name, version in pins.items()) + "\n"


def pip_show(pins: Pins) -> str:
    return "---\n".join(f"Name: {name}\nVersion: {version}\nSummary: x\n" for name, version in pins.items())


def prose(pins: Pins) -> str:
    return "It dies on start. I have " + ", ".join(f"{name} {v}" for name, v in pins.items()) + " here.\n"


# These name any package. Prose names only well-known ones.
LISTINGS: tuple[Callable[[Pins], str], ...] = (
    freeze,
    hashed,
    pip_list,
    conda_list,
    conda_export,
    collect_env,
    install_log,
    pip_show,
)

PREFIXES = (
    "(TaskRunner pid=4711) ",
    "(WorkerDict pid=12, ip=198.51.100.4) ",
    "(Actor(rollout-3) pid=88, ) ",
    "(raylet) ",
    "\x1b[36m(WorkerDict pid=5)\x1b[0m ",
    "[36m(WorkerDict pid=5)[0m ",
    "^[[1;33m(vLLMHttpServer pid=6)^[[0m ",
    "\ufffd[36m(WorkerDict pid=5)\ufffd[0m ",
    "[rank7]: ",
    "(EngineCore_DP0 pid=31) ",
    "(VllmWorker rank=1 pid=32) ",
    "ERROR 03-04 05:06:07 [core.py:708] ",
    "ERROR 03-04 05:06:07 engine.py:366] ",
    "[2026-03-04 05:06:07 TP1] ",
    "trainer-1  | ",
    "2026-03-04T05:06:07.123456Z ",
    '"2026-03-04T05:06:07+08:00" ',
    "Mar  4 05:06:07 node17 python[88]: ",
    "> ",
)
SPEAKERS = ("(WorkerDict pid=1{}) ", "[rank{}]: ", "(Server pid=9) (VllmWorker rank=0 pid=2{}) ")


def prefixed(text: str, prefix: str) -> str:
    return "".join(prefix + line for line in text.splitlines(keepends=True))


def traceback(error: str, *frames: tuple[str, int, str]) -> str:
    rows = "".join(
        f'  File "/home/mika/envs/rl/lib/python3.12/site-packages/{path}", line {line}, in run\n    {text}\n'
        for path, line, text in frames
    )
    own = '  File "/home/mika/train.py", line 3, in <module>\n    main()\n'
    return f"Traceback (most recent call last):\n{own}{rows}{error}\n"
