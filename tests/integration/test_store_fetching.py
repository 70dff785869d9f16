"""Downloads into the store, from a server on loopback that misbehaves on request."""

import os
import random
import subprocess
import sys

import pytest
from support.index import refusing, serving
from support.locking import bench_in

from rlbake.base.errors import MachineError
from rlbake.base.files import sha256_of
from rlbake.model.lock import Package
from rlbake.net import http, retry
from rlbake.net.fetch import WrongHashError, fetch
from rlbake.net.index import Index

PASSWORD = "s3cr3t-w0rd"


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.setattr(retry, "FIRST_PAUSE", 0)
    with bench_in(tmp_path, monkeypatch) as made:
        yield made


@pytest.fixture
def wheel(bench):
    return bench.index.wheel("big", files={"big.so": random.Random(0).randbytes(300_000)})


def locked(wheel, **fields):
    size = wheel.stat().st_size
    return Package(
        name="big", version="1.0", filename=wheel.name, size=size, sha256=sha256_of(wheel), **fields
    )


def fetched(bench, wheel):
    fetch(bench.store, [locked(wheel)])
    return bench.store.path(sha256_of(wheel)).read_bytes() == wheel.read_bytes()


def test_a_full_cache_needs_no_request(bench, wheel):
    assert fetched(bench, wheel)
    bench.index.requests.clear()
    assert fetched(bench, wheel)
    assert bench.index.requests == []


def test_a_download_that_is_cut_resumes_where_it_stopped(bench, wheel):
    bench.index.faults[wheel.name] = ["cut"]
    assert fetched(bench, wheel)
    assert [r.range for r in bench.index.downloads(wheel)] == [None, f"bytes={wheel.stat().st_size // 2}-"]


def test_a_server_that_ignores_ranges_starts_the_file_again(bench, wheel):
    bench.index.faults[wheel.name], bench.index.ranges = ["cut"], False
    assert fetched(bench, wheel)


def test_passing_faults_are_retried(bench, wheel):
    bench.index.faults[wheel.name] = [503, 429, 500]
    assert fetched(bench, wheel)


def test_a_later_run_resumes_what_a_failed_one_began(bench, wheel):
    bench.index.faults[wheel.name] = ["cut", *[503] * retry.ATTEMPTS]
    with pytest.raises(http.UnreachableError, match="503"):
        fetch(bench.store, [locked(wheel)])
    assert not bench.store.has(sha256_of(wheel))
    assert fetched(bench, wheel)
    assert bench.index.downloads(wheel)[-1].range == f"bytes={wheel.stat().st_size // 2}-"


@pytest.mark.parametrize("size", [1000, 400_000])
def test_a_damaged_beginning_is_thrown_away(bench, wheel, size):
    (bench.store.directory("partial") / sha256_of(wheel)).write_bytes(bytes(size))
    assert fetched(bench, wheel)


def test_a_wrong_hash_is_refused_and_nothing_is_kept(bench, wheel):
    package = locked(wheel)
    wheel.write_bytes(b"something else")
    with pytest.raises(WrongHashError, match=f"expected {package.sha256}"):
        fetch(bench.store, [package])
    assert not [path for kind in ("blobs", "partial") for path in bench.store.root.glob(f"{kind}/**/*")]


@pytest.mark.parametrize("listed", [True, False])
def test_a_file_that_has_vanished_says_how_to_move_the_pin(bench, wheel, listed):
    package = locked(wheel)
    wheel.unlink()
    if not listed:
        bench.index.projects.clear()
    with pytest.raises(http.NotFoundError, match="no longer to be found") as raised:
        fetch(bench.store, [package])
    assert "--upgrade-package big" in raised.value.hint


@pytest.mark.parametrize("damage", [b"", b"x" * 300_000])
def test_a_damaged_blob_is_noticed_and_fetched_again(bench, wheel, damage):
    assert fetched(bench, wheel)
    blob = bench.store.path(sha256_of(wheel))
    blob.chmod(0o644)
    blob.write_bytes(damage)
    assert fetched(bench, wheel)


def test_a_lock_made_on_one_index_is_served_by_a_mirror_with_only_html(bench, wheel, tmp_path, monkeypatch):
    with serving(bench.index.folder) as mirror:
        mirror.publish(wheel)
        mirror.html_only = True
        mirror.use(monkeypatch, tmp_path)
        assert fetched(bench, wheel)
    assert bench.index.requests == []


def test_an_index_that_fails_is_passed_over_if_another_has_the_file(bench, wheel, monkeypatch):
    with refusing() as address:
        monkeypatch.setenv("UV_INDEX", f"{address}/simple")
        assert fetched(bench, wheel)
        bench.index.projects.clear()
        with pytest.raises(http.UnreachableError, match=address):
            fetch(bench.empty_store(), [locked(wheel)])


def test_a_host_that_refuses_connections_is_the_machines_fault(bench, wheel):
    with refusing() as address, pytest.raises(http.UnreachableError, match="Could not fetch big"):
        fetch(bench.store, [locked(wheel, url=f"{address}/{wheel.name}")])


def test_processes_that_want_one_file_download_it_once(bench, wheel):
    code = (
        "import sys; from rlbake.net.fetch import download; from rlbake.store import Store;"
        "print(flush=True); sys.stdin.read(); download(Store.default(), *sys.argv[1:])"
    )
    command = [sys.executable, "-c", code, bench.index.file_url(wheel), sha256_of(wheel)]
    environment = {**os.environ, "RLBAKE_CACHE": str(bench.store.root)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        subprocess.Popen(command, env=environment, **pipes) as one,
        subprocess.Popen(command, env=environment, **pipes) as two,
    ):
        for process in (one, two):
            process.stdout.readline()
        for process in (one, two):
            process.stdin.close()
    assert (one.returncode, two.returncode) == (0, 0)
    assert len(bench.index.downloads(wheel)) == 1
    assert bench.store.has(sha256_of(wheel), rehash=True)


def give_credentials(how, bench, monkeypatch, password):
    url = bench.index.url
    if how == "address":
        monkeypatch.setenv("UV_DEFAULT_INDEX", url.replace("//", f"//ada:{password}@"))
    elif how == "netrc":
        (bench.root.parent / "netrc").write_text(f"machine 127.0.0.1 login ada password {password}\n")
    elif how == "uv.toml":
        monkeypatch.delenv("UV_DEFAULT_INDEX")
        address = url.replace("//", f"//ada:{password}@")
        bench.write({"uv.toml": f'[[index]]\nurl = "{address}"\ndefault = true\n'})
    else:
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"our-index={url}")
        monkeypatch.setenv("UV_INDEX_OUR_INDEX_USERNAME", "ada")
        monkeypatch.setenv("UV_INDEX_OUR_INDEX_PASSWORD", password)


WAYS = ["address", "netrc", "uv.toml", "variables"]


@pytest.mark.parametrize("how", WAYS)
def test_credentials_open_the_index_and_reach_no_lock_log_or_cache(bench, monkeypatch, capfd, how):
    bench.index.wheel("lib")
    bench.index.login = ("ada", PASSWORD)
    give_credentials(how, bench, monkeypatch, PASSWORD)
    lock = bench.lock('requirements = ["lib"]')
    assert bench.wheel(lock, "lib").path.is_file()
    cached = b"".join(path.read_bytes() for path in bench.store.root.rglob("*") if path.is_file())
    assert PASSWORD not in lock.dumps() + "".join(capfd.readouterr()) + cached.decode(errors="replace")


@pytest.mark.parametrize("how", WAYS)
def test_wrong_credentials_are_reported_without_being_shown(bench, wheel, monkeypatch, how):
    bench.index.login = ("ada", "another")
    give_credentials(how, bench, monkeypatch, PASSWORD)
    with pytest.raises(MachineError, match="401") as raised:
        fetch(bench.store, [locked(wheel)])
    assert PASSWORD not in raised.value.message + raised.value.hint


def test_the_indexs_credentials_do_not_go_to_another_server(bench, wheel, monkeypatch):
    give_credentials("address", bench, monkeypatch, PASSWORD)
    assert Index.default().files("big")
    with serving(bench.index.folder) as other:
        fetch(bench.store, [locked(wheel, url=other.file_url(wheel))])
    assert [request.authorization for request in other.requests] == [None]
