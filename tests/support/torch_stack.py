"""Small variants with the CUDA 12.8 torch of `vllm`, so that their large layers are already there."""

from pathlib import Path

from support.packages import write_tree


def write_variant(workspace: Path, name: str, requirements: list[str], more: str = "") -> None:
    text = f"""\
extends = "_cuda"
cuda = "12.8"
as-of = 2025-11-20
requirements = {["torch==2.8.0", "numpy", *requirements]}
{more}
"""
    write_tree(workspace, {f"variants/{name}.toml": text})
