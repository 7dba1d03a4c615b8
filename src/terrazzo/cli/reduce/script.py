"""Runs the user's test on a candidate."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from terrazzo.support import Error

MOST_OUTPUT_SHOWN = 2000
SHELL_OPERATORS = {"|", "||", "&&", "2>&1", ">", "<"}


class Script:
    def __init__(self, command: str, seconds: float | None, folder: Path) -> None:
        self.runs = 0
        self._words = _words(command)
        self._seconds = seconds
        self._candidate = folder / "candidate.mlir"
        self._log = folder / "output.txt"

    def paths(self) -> list[str]:
        """Whatever in the command may name a file, as in `sh -c 'diff --to-file=golden.txt'`."""
        return [path for word in self._words for path in (word, *re.split(r"[\s=]", word))]

    def accepts(self, text: str) -> bool:
        return self._run(text) == 0

    def require(self, text: str, what: str) -> None:
        """Raises an error, with the end of the script's output, unless it accepts the text."""
        if (status := self._run(text)) != 0:
            outcome = "runs out of time" if status is None else f"exits with {status}"
            if operators := SHELL_OPERATORS.intersection(self._words):
                outcome += f" (no shell reads the {min(operators)}: put that in a script)"
            output = self._log.read_text(errors="replace")[-MOST_OUTPUT_SHOWN:]
            raise Error(f"the test must exit with 0 on {what}, but it {outcome}\n{output}".strip())

    def _run(self, text: str) -> int | None:
        """The exit status, or None if time ran out."""
        self.runs += 1
        self._candidate.write_bytes(text.encode())
        process = self._start()
        try:
            return process.wait(self._seconds)
        except subprocess.TimeoutExpired:
            return None
        finally:
            _end(process)

    def _start(self) -> subprocess.Popen[bytes]:
        with self._log.open("wb") as log:
            try:
                return subprocess.Popen(
                    [*self._words, self._candidate],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
            except OSError as error:
                hint = "it must be executable, with a first line such as #!/bin/sh"
                raise Error(f"cannot run {self._words[0]}: {error.strerror}; {hint}") from None


def _end(process: subprocess.Popen[bytes]) -> None:
    """A compiler that the script started, and that hangs, must not outlive it."""
    if sys.platform == "win32":
        process.kill()
    else:
        # macOS refuses to signal a group that holds only ended processes.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def _words(command: str) -> list[str]:
    """A file's name, spaces and all, or else a command with its arguments."""
    try:
        program, *arguments = [command] if os.path.isfile(command) else shlex.split(command)
    except ValueError:
        raise Error(f"--test needs a script or a command, but got {command!r}") from None
    found = os.path.abspath(program) if os.path.isfile(program) else shutil.which(program)
    if found is None:
        raise Error(f"cannot run {program}: there is no such file or command")
    return [found, *arguments]
