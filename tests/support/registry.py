"""A real OCI registry (Debian's docker-registry) on loopback, with TLS and a password."""

import base64
import json
import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

USER = "tester"
PASSWORD = "loopback-only-password"
# bcrypt of PASSWORD at the lowest cost: the registry checks it on every request.
_HTPASSWD = f"{USER}:$2b$04$z.5q/1h7nrR7f9ijhPRSqOU4z2pH19DFJ/lD4OUbFbgGX/J45KouK\n"


@dataclass(frozen=True)
class LocalRegistry:
    host: str
    folder: Path

    @property
    def certificate(self) -> Path:
        return self.folder / "registry.crt"

    @property
    def key(self) -> Path:
        return self.folder / "registry.key"

    @property
    def env(self) -> dict[str, str]:
        """Logs rlbake and docker in to this registry, and makes rlbake trust it."""
        return {"DOCKER_CONFIG": str(self.folder / "docker")}

    @property
    def tool_env(self) -> dict[str, str]:
        """The same for crane, skopeo and cosign, which then trust nothing else."""
        return self.env | {"SSL_CERT_FILE": str(self.certificate)}

    def login(self, folder: Path, host: str | None = None, password: str | None = PASSWORD) -> dict[str, str]:
        """Write a Docker configuration that trusts this certificate at `host`; returns its environment."""
        host = host or self.host
        (folder / "certs.d" / host).mkdir(parents=True, exist_ok=True)
        (folder / "certs.d" / host / "ca.crt").write_bytes(self.certificate.read_bytes())
        auths = {host: {"auth": basic(password)}} if password else {}
        (folder / "config.json").write_text(json.dumps({"auths": auths}))
        return {"DOCKER_CONFIG": str(folder)}

    def blob_path(self, digest: str) -> Path:
        """Where the registry keeps a blob, for tests that damage one."""
        sha256 = digest.removeprefix("sha256:")
        return self.folder / "data/docker/registry/v2/blobs/sha256" / sha256[:2] / sha256 / "data"

    def push(self, image, name: str) -> str:
        """Put an `rlbake.oci.image.Image` there as `repository:tag`, with no gate; returns its reference."""
        from rlbake.oci.model import Manifest
        from rlbake.oci.reference import Reference
        from rlbake.oci.registry import Repository
        from rlbake.oci.registry.blobs import upload

        reference = Reference.parse(f"{self.host}/{name}")
        manifest = Manifest.model_validate_json(image.manifest)
        with mock.patch.dict("os.environ", self.env), Repository.open(reference) as repository:
            upload(repository, manifest.config, image.config)
            for blob, layer in zip(manifest.layers, image.layers, strict=True):
                if not repository.has(blob):
                    upload(repository, blob, layer.path)
            repository.put_manifest(reference.selector, manifest.media_type, image.manifest)
        return str(reference)


def basic(password: str = PASSWORD) -> str:
    return base64.b64encode(f"{USER}:{password}".encode()).decode()


@contextmanager
def running_registry(program: str | Path, folder: Path, *, secure: bool = True) -> Iterator[LocalRegistry]:
    """Start `program` (docker-registry) on a free port. With `secure` off: plain HTTP and no password."""
    folder.mkdir(parents=True, exist_ok=True)
    registry = LocalRegistry("", folder)
    subprocess.run(
        [
            *("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"),
            *("-nodes", "-days", "2", "-subj", "/CN=rlbake test registry"),
            *("-addext", "subjectAltName=IP:127.0.0.1,DNS:localhost"),
            *("-addext", "keyUsage=digitalSignature,keyCertSign"),
            *("-keyout", registry.key, "-out", registry.certificate),
        ],
        check=True,
        capture_output=True,
    )
    (folder / "htpasswd").write_text(_HTPASSWD)
    config = {
        "version": "0.1",
        "log": {"level": "info"},
        "storage": {"filesystem": {"rootdirectory": str(folder / "data")}, "delete": {"enabled": True}},
        "http": {"addr": "127.0.0.1:0", "secret": "test"},
    }
    if secure:
        config["http"]["tls"] = {"certificate": str(registry.certificate), "key": str(registry.key)}
        config["auth"] = {"htpasswd": {"realm": "test", "path": str(folder / "htpasswd")}}
    (folder / "config.yml").write_text(json.dumps(config))
    log = folder / "registry.log"
    with log.open("wb") as output:
        # The registry reads REGISTRY_* variables as settings, so it inherits none.
        process = subprocess.Popen(
            [program, "serve", folder / "config.yml"], stdout=output, stderr=output, env={}
        )
    try:
        deadline = time.monotonic() + 60
        while not (listening := re.search(r"listening on (127\.0\.0\.1:\d+)", log.read_text())):
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.02)
        registry = LocalRegistry(listening[1], folder)
        registry.login(folder / "docker")
        yield registry
    finally:
        process.kill()
        process.wait()
