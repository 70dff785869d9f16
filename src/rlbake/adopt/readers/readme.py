"""Finds the shell commands in a Markdown file, and those among them that install the training code."""

import re
from dataclasses import dataclass

from markdown_it import MarkdownIt

_SHELLS = ("", "bash", "sh", "shell", "console", "zsh", "cmd", "text", "shell-session", "shellscript")
# Authors choose any other language for its colours. These hold install commands that are not for the reader.
_OTHER_FILES = ("dockerfile", "docker", "yaml", "yml", "json", "toml")
_INSTALLING = re.compile(
    r"install|set[ -]?up|environment|requirement|dependenc|prerequisite|get(ting)? started|quick ?start"
    r"|prepar|安装|环境",
    re.I,
)
_TRAINING = re.compile(r"train|\b(rl|rft|grpo|ppo)\b|reinforce|训练", re.I)
_SIDE_TOPIC = re.compile(
    r"eval|benchmark|demo|inference|serving|deploy|\bsft\b|supervised|cold.?start|docker|npu\b|ascend|\bamd\b"
    r"|rocm|optional|faq|troubleshoot|develop|contribut|\bdata",
    re.I,
)
INSTALL_COMMAND = re.compile(
    r"(?m)^[^#\n]*\b((pip3?|conda|mamba|apt|apt-get|poetry) +(-\S+ +)*install"
    r"|conda +(env +)?create|uv +(sync|add))\b"
)


@dataclass(frozen=True)
class Block:
    headings: tuple[str, ...]
    """Those above it, without the page's title."""
    line: int
    code: str

    @property
    def is_about_training(self) -> bool:
        return any(_TRAINING.search(heading) for heading in self.headings)

    @property
    def is_a_side_topic(self) -> bool:
        """The nearest heading that says either decides, as in 'Training' above 'Data'."""
        for heading in reversed(self.headings):
            if _SIDE_TOPIC.search(heading) or _TRAINING.search(heading):
                for_rl = re.search(
                    r"(?i)\b(rl|rft|grpo|ppo)\b|reinforce|train\w* (and|&)|(and|&) train", heading
                )
                return bool(_SIDE_TOPIC.search(heading)) and not for_rl
        return False


def blocks(text: str) -> list[Block]:
    found: list[Block] = []
    usual: list[Block] = []
    above: dict[int, str] = {}
    tokens = MarkdownIt("commonmark").parse(text)
    titles = sum(token.type == "heading_open" and token.tag == "h1" for token in tokens)
    for number, token in enumerate(tokens):
        if token.type == "heading_open" and (token.tag != "h1" or titles > 1 or above):
            level = int(token.tag[1])
            above = {each: name for each, name in above.items() if each < level}
            above[level] = tokens[number + 1].content
        elif token.type in ("fence", "code_block") and token.map:
            language = next(iter(token.info.lower().split()), "")
            installs = language not in _OTHER_FILES and INSTALL_COMMAND.search(token.content)
            if language in _SHELLS or installs:
                line = token.map[0] + (2 if token.type == "fence" else 1)
                found.append(Block(tuple(above.values()), line, _as_script(token.content)))
                usual += found[-1:] if language in (*_SHELLS, "python") else []
    # Beside a shell's, the others are alternatives, as for Windows.
    return usual if any(INSTALL_COMMAND.search(block.code) for block in usual) else found


def _as_script(code: str) -> str:
    code = re.sub(r"(?m)^[ \t]*(?:(?:\([\w.-]+\) )?[$>] |[!%](?=pip|conda))", "", code)
    return re.sub(r"<[A-Za-z/][\w /.-]*>", "${PLACEHOLDER}", code)


def install_blocks(every: list[Block]) -> list[Block]:
    """Those under a heading about installing, and any others that plainly install, but no side topics."""
    installing = [
        block
        for block in every
        if INSTALL_COMMAND.search(block.code)
        or (
            any(map(_INSTALLING.search, block.headings))
            and re.search(r"\bgit clone|\bcd |\.sh\b", block.code)
        )
    ]
    return [block for block in installing if not block.is_a_side_topic] or installing
