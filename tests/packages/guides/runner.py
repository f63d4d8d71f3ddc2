"""Runs the `sh` blocks of a Markdown page, exactly as they are written.

A `Reader` is one shell in which someone follows one page. A test tells it which sections to run, and can prepare the
machine or look at it in between. The only text that a test can change is the value of a variable in the page's first
block. A block is left out only if the line above it is `<!-- not run: REASON -->`.
"""

import re
import shlex
import subprocess
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from common import Word, eventually

# The pattern matches a heading of the second level, or any fenced block together with the comment above it.
HEADING_OR_BLOCK = re.compile(
    r"^## (?P<heading>[^\n]+)$"
    r"|^(?:<!-- not run: (?P<reason>[^\n]+) -->\n+)?(?P<indent> *)```(?P<language>\w*)\n(?P<code>.*?)^(?P=indent)```$",
    re.MULTILINE | re.DOTALL,
)
# The limit only keeps a failure from hanging.
BLOCK_TIMEOUT_S = 900


@dataclass(frozen=True)
class Block:
    """A fenced block of a page, under the heading of its section."""

    page: str
    line: int
    heading: str
    language: str
    code: str
    reason_not_run: str | None

    def __str__(self) -> str:
        return f"{self.page}:{self.line}"

    def must_run(self) -> bool:
        return self.language in ("sh", "bash", "shell") and not self.reason_not_run


# These are the blocks that any reader has run successfully.
succeeded_blocks: set[Block] = set()


def read_blocks(page: Path) -> list[Block]:
    text = page.read_text()
    heading = ""
    blocks = []
    for match in HEADING_OR_BLOCK.finditer(text):
        if match["heading"]:
            heading = match["heading"]
            continue
        line = text.count("\n", 0, match.start("code"))
        blocks.append(Block(page.name, line, heading, match["language"], match["code"], match["reason"]))
    return blocks


def override(code: str, variables: dict[str, str]) -> str:
    """Gives new values to variables that the code assigns."""
    for name, value in variables.items():
        assignment = re.search(rf"^{name}=.*$", code, re.MULTILINE)
        if not assignment:
            raise AssertionError(f"the first block does not set {name}:\n{code}")
        code = f"{code[: assignment.start()]}{name}={shlex.quote(value)}{code[assignment.end() :]}"
    return code


class Reader:
    """A shell that follows a page, and stops at the first command that fails.

    `enter` goes before the shell's command, and `root` is where the test finds the files that the shell sees under /.
    The shell starts in the empty folder `folder`. What it starts in the background must end with its machine.
    """

    def __init__(self, stack: ExitStack, page: Path, enter: list[Word], root: Path, variables: dict[str, str]) -> None:
        self.page = page
        self.blocks = read_blocks(page)
        self.variables = variables
        self.root = root
        temporary = root / "var/tmp"
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=page.stem, dir=temporary)))
        self.folder.chmod(0o755)
        self.scripts = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=temporary)))
        self.script_count = 0

        words = [*enter, "bash", "-euo", "pipefail"]
        self.shell = stack.enter_context(subprocess.Popen(words, stdin=subprocess.PIPE, text=True, bufsize=1))
        stack.callback(self.shell.kill)
        self.type(f"cd {self.inside(self.folder)}")

    def inside(self, path: Path) -> Path:
        """Returns the path under which the shell sees a file."""
        return "/" / path.relative_to(self.root)

    def type(self, code: str, origin: object = "the test's own command") -> str:
        """Runs code in the shell, and returns what it has printed on standard output and standard error."""
        self.script_count += 1
        script = self.scripts / str(self.script_count)
        output = script.with_suffix(".output")
        done = script.with_suffix(".done")
        script.write_text(code)
        output.touch()

        # The code gets no standard input, or a program could read the commands that are meant for the shell.
        command = f"source {self.inside(script)} </dev/null >{self.inside(output)} 2>&1; : >{self.inside(done)}"
        print(command, file=self.shell.stdin)
        eventually(
            str(origin), lambda: done.exists() or self.shell.poll() is not None, output.read_text, BLOCK_TIMEOUT_S
        )
        if not done.exists():
            raise AssertionError(f"{origin} ended with {self.shell.returncode}:\n{code}\n{output.read_text()}")
        return output.read_text()

    def section(self, heading: str) -> list[Block]:
        """Returns the blocks of the section whose heading starts with this text, such as `3.`."""
        blocks = [block for block in self.blocks if block.heading.startswith(heading)]
        if not blocks:
            raise AssertionError(f"{self.blocks[0].page} has no block under a heading that starts with {heading!r}")
        return blocks

    def run_block(self, block: Block) -> str:
        code = override(block.code, self.variables) if block == self.blocks[0] else block.code
        output = self.type(code, origin=block)
        succeeded_blocks.add(block)
        return output

    def run(self, *headings: str) -> str:
        """Runs the blocks of these sections in order, and returns what they have printed."""
        blocks = [block for heading in headings for block in self.section(heading)]
        return "".join(self.run_block(block) for block in blocks if block.must_run())
