"""A source that compiles code is built in a container, by the image's own compiler."""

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
