"""What both builders do in the same way: bytecode, and the launchers of entry points.

python -I finish.py install   completes what uv installed in this environment (the Dockerfile builder)
python -I finish.py serve     compiles sources sent on stdin (the direct builder)
"""

import _imp
import marshal
import os
import sys
from types import CodeType

# As of PEP 552: valid while the source's hash matches. File times play no part, and an edit takes effect.
_CHECKED_HASH = b"\x03\x00\x00\x00"


def _repeats_a_set(code: CodeType) -> bool:
    pending, sets = [code], []
    for each in pending:
        pending += [constant for constant in each.co_consts if isinstance(constant, type(code))]
        sets += [constant for constant in each.co_consts if isinstance(constant, frozenset)]
    return len(set(sets)) < len(sets)


def bytecode(path: str, source: bytes) -> bytes:
    """The .pyc of the file that will be at `path`. Empty if it is not valid for this Python."""
    from importlib._bootstrap_external import MAGIC_NUMBER

    try:
        code = compile(source, path, "exec", dont_inherit=True, optimize=0)
        if _repeats_a_set(code):
            # Equal set constants are one object only if none of their strings was interned before.
            # Now all of them are, whatever this process compiled earlier.
            code = compile(source, path, "exec", dont_inherit=True, optimize=0)
        source_hash = _imp.source_hash(int.from_bytes(MAGIC_NUMBER, "little"), source)
        return MAGIC_NUMBER + _CHECKED_HASH + source_hash + marshal.dumps(code)
    except (SyntaxError, ValueError, RecursionError):
        return b""


def _settle() -> None:
    """Make bytecode independent of what this process has done before.

    marshal records whether a string is interned. The compiler decides that for all but the shared
    one-character strings, which any earlier code may have interned: so intern them all.
    """
    import gc
    import warnings

    for text in ("", *map(chr, range(256))):
        sys.intern(text)
    warnings.simplefilter("ignore")
    sys.setrecursionlimit(5000)
    gc.disable()


def cache_path(path: str, tag: str) -> str:
    folder, _, name = path.rpartition("/")
    return f"{folder}/__pycache__/{name[:-3]}.{tag}.pyc"


def launchers(entry_points: str, python: str) -> "dict[str, str]":
    """The scripts that a distribution's entry_points.txt asks for, by name."""
    scripts, section = {}, ""
    for line in map(str.strip, entry_points.splitlines()):
        if line.startswith("["):
            section = line.strip("[] ")
        elif (
            section in ("console_scripts", "gui_scripts") and "=" in line and not line.startswith(("#", ";"))
        ):
            name, _, target = line.partition("=")
            module, _, function = map(str.strip, target.partition("[")[0].partition(":"))
            if function:
                scripts[name.strip()] = (
                    f"#!{python}\nimport sys\n\nfrom {module} import {function.partition('.')[0]}\n\n"
                    f'if __name__ == "__main__":\n    sys.exit({function}())\n'
                )
    return scripts


def _read_field() -> bytes:
    return sys.stdin.buffer.read(int.from_bytes(sys.stdin.buffer.read(8), "little"))


def _answer_one_request() -> bool:
    """A request is fields of length and bytes: path, source, path, source... and an empty field."""
    files = []
    while path := _read_field():
        files.append((path.decode(errors="surrogateescape"), _read_field()))
    for name, source in files:
        result = bytecode(name, source)
        sys.stdout.buffer.write(len(result).to_bytes(8, "little") + result)
    sys.stdout.buffer.flush()
    return bool(files)


def serve() -> None:
    # A fresh fork for each request: it starts from the same state, and gives its memory back.
    _settle()
    while True:
        if not (child := os.fork()):
            os._exit(0 if _answer_one_request() else 1)
        if os.waitpid(child, 0)[1]:
            return


def _write(path: str, data: bytes, mode: int) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    if os.path.lexists(path):
        os.unlink(path)  # It may be a hard link into uv's cache.
    with open(path, "wb") as file:
        file.write(data)
    os.chmod(path, mode)


def _compile_in_place(path: str) -> None:
    target = cache_path(path, sys.implementation.cache_tag)
    with open(path, "rb") as file:
        source = file.read()
    if os.path.exists(target):
        from importlib.util import source_hash

        with open(target, "rb") as file:
            head, rest = file.read(16), file.read()
        if head[4:] == _CHECKED_HASH + source_hash(source) and path.encode() in rest:
            return  # An earlier step made it, and rewriting it would copy it into this layer.
    if result := bytecode(path, source):
        _write(target, result, 0o644)


def _rewrite_launchers(info: str) -> None:
    """uv's launchers change with its version; these are the direct builder's. RECORD follows."""
    import base64
    import csv
    import hashlib

    with open(f"{info}/entry_points.txt", encoding="utf-8") as file:
        scripts = launchers(file.read(), f"{sys.prefix}/bin/python")
    with open(f"{info}/RECORD", encoding="utf-8", newline="") as file:
        rows = {row[0]: row for row in csv.reader(file) if row}
    before = dict(rows)
    for name, text in scripts.items():
        data, key, path = text.encode(), f"../../../bin/{name}", f"{sys.prefix}/bin/{name}"
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
        row = [key, f"sha256={digest}", str(len(data))]
        if rows.get(key) != row:
            _write(path, data, 0o755)
            rows[key] = row
    if rows != before:
        os.unlink(f"{info}/RECORD")
        with open(f"{info}/RECORD", "w", encoding="utf-8", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows(rows.values())


def install() -> None:
    import multiprocessing

    os.umask(0o022)
    site = "{}/lib/python{}.{}/site-packages".format(sys.prefix, *sys.version_info)
    infos = [f"{site}/{name}" for name in os.listdir(site) if name.endswith(".dist-info")]
    # In the order of installation, so that the later of two packages keeps a script that both name.
    for info in sorted(infos, key=lambda info: os.stat(f"{info}/INSTALLER").st_mtime_ns):
        if os.path.exists(f"{info}/entry_points.txt"):
            _rewrite_launchers(info)
    sources = [
        f"{folder}/{name}" for folder, _, names in os.walk(site) for name in names if name.endswith(".py")
    ]
    _settle()
    with multiprocessing.get_context("fork").Pool(len(os.sched_getaffinity(0)), maxtasksperchild=1) as pool:
        pool.map(_compile_in_place, sources, chunksize=200)


if __name__ == "__main__":
    {"install": install, "serve": serve}[sys.argv[1]]()
