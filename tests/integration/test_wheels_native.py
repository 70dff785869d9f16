"""A source that compiles code is built in a container, by the image's own compiler."""

import json

import pytest
from support.packages import project_files, write_tree

from rlbake.engine import RunRequest

COMPILE = """
import socket, subprocess
subprocess.run(["gcc", "-shared", "-o", "answer/answer.so", "answer.c"], check=True)
where = socket.gethostname(), os.getcwd(), os.path.exists("/opt/rlbake/lock.json")
open("answer/built", "w").write(repr(where))
"""
USE = """
import answer, ctypes, pathlib
folder = pathlib.Path(answer.__file__).parent
print(ctypes.CDLL(folder / "answer.so").answer(), (folder / "built").read_text())
"""


def test_a_folder_with_c_code_is_found_out_compiled_there_and_installed(engine, rlbake, tiny, tmp_path):
    # The path makes each run's source its own, so that no cached wheel stands in for the compile.
    files = {"answer/__init__.py": f"# {tmp_path}\n", "answer.c": "int answer(void) { return 42; }\n"}
    write_tree(
        tmp_path / "answer", project_files("answer", files=files, run=COMPILE, tag="py3-none-linux_x86_64")
    )
    write_tree(tmp_path, {"variants/native.toml": 'extends = "tiny"\n[sources.answer]\npath = "../answer"\n'})
    rlbake("lock", "native", cwd=tmp_path).succeeded()
    done = rlbake("build", "native", "--json", cwd=tmp_path).succeeded()
    try:
        assert "Compiling answer 1.0 in a container" in done.stderr
        result = engine.run(RunRequest(done.json["tag"], ["python", "-c", USE]))
        assert result.output == "42 ('builder', '/build/source/source', True)\n"
    finally:
        engine.untag(done.json["tag"])
        engine.untag(done.json["fixed_tag"])


@pytest.mark.slow
def test_commands_before_a_build_change_its_source_and_its_cached_wheel(engine, rlbake, tiny, tmp_path):
    files = {"answer/__init__.py": f"# {tmp_path}\nVALUE = 1\n"}
    write_tree(tmp_path / "answer", project_files("answer", files=files))

    def build(*commands):
        variant = 'extends = "tiny"\nsources.answer.path = "../answer"\n'
        write_tree(
            tmp_path, {"variants/edited.toml": f"{variant}builds.answer.before = {json.dumps(commands)}"}
        )
        rlbake("lock", "edited", "--no-analysis", cwd=tmp_path).succeeded()
        return rlbake("build", "edited", "--no-analysis", "--json", cwd=tmp_path)

    built = build("cd answer", "sed -i 's/= 1/= 2/' __init__.py", "cd ..").succeeded().json
    try:
        shown = engine.run(RunRequest(built["tag"], ["python", "-c", "import answer; print(answer.VALUE)"]))
        assert shown.output == "2\n"
    finally:
        engine.untag(built["tag"])
        engine.untag(built["fixed_tag"])
    failed = build("cat no-such-file", "true")
    assert failed.returncode == 1
    assert "no-such-file" in failed.stderr
