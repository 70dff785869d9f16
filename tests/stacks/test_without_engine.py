"""`vllm` from its lock to a published image, as a cluster's user: not root, no engine, and no network."""

import shutil

from support.index import refusing
from support.registry import running_registry
from support.unprivileged import User

from rlbake.build import image_file
from rlbake.net.fetch import fetch
from rlbake.store import Store


def test_the_smoke_job_passes_under_apptainer_and_publish_accepts_it(rlbake, cache, program, tmp_path):
    program("apptainer")
    build = ("build", "vllm", "--no-load", "--no-analysis", "--fallback", "flash-attn", "--json")
    built = rlbake(*build).succeeded().json
    fetch(Store(cache), image_file.TOOLS)
    user = User.create(tmp_path / "ada", cache)
    try:
        with (
            refusing() as proxy,
            running_registry(program("docker-registry"), user.home / "registry") as registry,
        ):
            offline = dict.fromkeys(("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"), proxy)
            offline |= dict.fromkeys(("no_proxy", "NO_PROXY"), "127.0.0.1")

            smoke = user.rlbake("smoke", "vllm", "--runtime", "apptainer", "--json", env=offline)
            print(smoke.stderr)
            report = smoke.succeeded().json
            assert (report["complete"], report["image"]["digest"]) == (True, built["config_digest"])

            # The SIF makes room for the registry's copy of the layers.
            image_file.cached(built["config_digest"], "sif", Store(user.home / ".cache/rlbake")).unlink()
            publish = ("publish", "vllm", "--registry", f"{registry.host}/team", "--json")
            published = user.rlbake(*publish, env=offline | registry.env).succeeded().json
        assert [run["status"] for run in published["release"]["smoke"]] == ["passed"]
        assert published["digest"] == built["digest"]
    finally:
        for large in ("registry/data", ".cache/rlbake/blobs", ".cache/rlbake/images"):
            shutil.rmtree(user.home / large, ignore_errors=True)
