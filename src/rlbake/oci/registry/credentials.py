"""What Docker knows about a registry: the user's login for it, and its certificates."""

import json
import os
import ssl
import warnings
from dataclasses import dataclass, field
from pathlib import Path

from rlbake.base.errors import InputError, MachineError


@dataclass(frozen=True)
class Credential:
    username: str
    secret: str = field(repr=False)
    # An OAuth refresh token (Azure's registry issues them), to be traded rather than sent as a password.
    is_identity_token: bool = False


def _docker_folder() -> Path:
    return Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker")


def find_credential(host: str) -> Credential | None:
    """The login that `docker` would use for `host`: from a credential helper, or from config.json."""
    # Imported here: it is slow to import, and a public registry never asks.
    from docker.auth import AuthConfig
    from docker.errors import DockerException

    path = Path(os.environ.get("REGISTRY_AUTH_FILE") or _docker_folder() / "config.json")
    hint = f"Repair or remove the file, then run `docker login {host}`."
    try:
        document = json.loads(path.read_bytes().strip() or b"{}")
        settings = {key: document[key] for key in ("auths", "credsStore", "credHelpers") if document.get(key)}
        if not settings:
            return None
        config = AuthConfig.load_config(None, settings)
    except FileNotFoundError:
        return None
    except (ValueError, AttributeError, TypeError, DockerException):
        # The cause is dropped because it can quote the file, and so a password.
        raise InputError(f"{path} is not a valid Docker configuration", hint) from None
    try:
        with warnings.catch_warnings(action="ignore"):
            entry = {key.lower(): value for key, value in (config.resolve_authconfig(host) or {}).items()}
    except (DockerException, ValueError, KeyError):
        helper = f"docker-credential-{config.get_credential_store(host)}"
        raise MachineError(
            f"The credential helper {helper}, which {path} names for {host}, is missing or failed",
            f"Run `echo {host} | {helper} get` to see why.",
        ) from None
    if entry.get("identitytoken"):
        return Credential("", entry["identitytoken"], is_identity_token=True)
    if entry.get("username") or entry.get("password"):
        return Credential(entry.get("username", ""), entry.get("password", ""))
    return None


def certificate_files(host: str) -> list[Path]:
    """The authorities (.crt) and client certificates (.cert) that Docker's certs.d holds for `host`."""
    folders = (Path("/etc/docker/certs.d") / host, _docker_folder() / "certs.d" / host)
    readable = (folder for folder in folders if os.access(folder, os.R_OK | os.X_OK))
    return [
        path for folder in readable for path in sorted(folder.iterdir()) if path.suffix in (".crt", ".cert")
    ]


def add_certificates(context: ssl.SSLContext, host: str) -> None:
    for path in certificate_files(host):
        try:
            if path.suffix == ".crt":
                context.load_verify_locations(path)
            else:
                context.load_cert_chain(path, path.with_suffix(".key"))
        except OSError as error:
            raise InputError(
                f"{path} cannot be used as a certificate: {error.strerror or error}",
                "An authority is a PEM file NAME.crt; a client certificate is NAME.cert with NAME.key.",
            ) from error
