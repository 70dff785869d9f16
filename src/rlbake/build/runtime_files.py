"""The files from which Apptainer and enroot learn what an OCI image keeps in its configuration."""

import json
import shlex
from collections.abc import Mapping
from typing import Any

# A runtime that cannot overlay the image can mount only on directories that exist.
MOUNT_POINTS = {
    **dict.fromkeys(("dev", "home", "proc", "run", "sys", ".singularity.d/libs"), 0o755),
    **dict.fromkeys(("tmp", "var/tmp"), 0o1777),
}


def _start_script(settings: Mapping[str, Any]) -> str:
    command = shlex.join(settings.get("Cmd") or ["/bin/sh"])
    words = ["exec", *map(shlex.quote, settings.get("Entrypoint") or ()), '"$@"']
    return f'[ "$#" -gt 0 ] || set -- {command}\n{" ".join(words)}\n'


def _for_apptainer(settings: Mapping[str, Any], env: Mapping[str, str]) -> dict[str, str]:
    # HOME is Apptainer's to set: it mounts a home directory there.
    exported = {name: value for name, value in env.items() if name != "HOME" and name.isidentifier()}
    return {
        ".singularity.d/env/10-docker2singularity.sh": "".join(
            f"export {name}={shlex.quote(value)}\n" for name, value in exported.items()
        ),
        # --nv puts the driver's libraries there. Apptainer applies the user's variables after this very file.
        ".singularity.d/env/99-base.sh": (
            'export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}/.singularity.d/libs"\n'
        ),
        ".singularity.d/labels.json": json.dumps(settings.get("Labels") or {}, indent=2, sort_keys=True),
        ".singularity.d/runscript": f"#!/bin/sh\n{_start_script(settings)}",
    }


def _for_enroot(settings: Mapping[str, Any], env: Mapping[str, str]) -> dict[str, str]:
    # enroot reads one line for each variable, so it cannot be given a value of several lines.
    lines = [f"{name}={value}\n" for name, value in env.items() if "\n" not in value]
    workdir = shlex.quote(settings.get("WorkingDir") or "/")
    # pyxis skips the entry point by writing rc.local.
    script = f"cd {workdir} || exit\n[ ! -s /etc/rc.local ] || . /etc/rc.local\n{_start_script(settings)}"
    return {"etc/environment": "".join(lines), "etc/fstab": "", "etc/rc": script}


def runtime_files(config: bytes) -> dict[str, str]:
    """Each file's path and text."""
    settings = json.loads(config).get("config") or {}
    env = dict(entry.partition("=")[::2] for entry in settings.get("Env") or ())
    return _for_apptainer(settings, env) | _for_enroot(settings, env)
