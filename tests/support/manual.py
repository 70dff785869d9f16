"""The manual's pages, and the shell commands in them."""

import re
from dataclasses import dataclass
from pathlib import Path

from support.cli import REPOSITORY

PAGES = [*sorted(REPOSITORY.glob("*.md")), *sorted(REPOSITORY.glob("docs/*.md"))]
_BLOCK = re.compile(r"(?ms)^(?:<!-- (not in the test: [^\n]*|exits with \d) -->\n)?```(\w*)\n(.*?)^```")


@dataclass(frozen=True)
class Block:
    code: str
    status: int | None
    """What it exits with. None if a comment above it says why the test does not run it."""
    shown: str
    """The text block under it, if there is one: lines of its output, with ... for what is left out."""


def blocks(page: Path) -> list[Block]:
    found = _BLOCK.findall(page.read_text())
    return [
        Block(
            code,
            None if remark.startswith("not") else int(remark[-1:] or 0),
            after[2] if after[1] == "text" else "",
        )
        for (remark, language, code), after in zip(found, [*found[1:], ("", "", "")], strict=False)
        if language in ("sh", "bash", "console")
    ]
