"""Runs nvcc so that paths may contain any character.

nvcc pastes its arguments into shell commands and splits them at commas. So its source and outputs
are in a temporary folder, and include paths go straight to the host compiler in a response file.
The few paths that even this cannot carry are replaced by symbolic links.
"""

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from pytest_gemm.cuda.nvcc_flags import FLAG_VARIABLES
from pytest_gemm.kernels.native.driver import run
from pytest_gemm.model.errors import UsageError

_BREAKS_LINE_INFO = re.compile(r'["\n]')  # ptxas cannot read these in a `.file` directive.
_BREAKS_TOOLKIT = re.compile(r'["\n$`:]')  # nvcc puts its own path in commands and in PATH.


class Workspace:
    """Holds the files of one compilation, in the empty `folder`. nvcc runs in `directory`."""

    def __init__(self, folder: Path, nvcc: Path, directory: Path) -> None:
        self.folder, self._directory, self._links = folder, directory, 0
        if _BREAKS_TOOLKIT.search(str(nvcc)) and nvcc.with_name("nvcc.profile").exists():
            nvcc = self._link(nvcc.parents[1], "cuda") / nvcc.relative_to(nvcc.parents[1])
        self.nvcc = nvcc

    def run(self, arguments: Sequence[str]) -> str:
        """Run nvcc, keep its intermediate files, and return its standard error."""
        # The flags in these variables are already among the arguments.
        environment = {
            name: text for name, text in os.environ.items() if name not in FLAG_VARIABLES
        }
        command = [str(self.nvcc), "--keep", "--keep-dir", str(self.folder), *arguments]
        return run(command, self._directory, environment=environment).stderr

    def source(self, name: str, included: Sequence[Path], ending: str) -> str:
        """Write a source file that includes other files and then `ending`, and return its path."""
        lines = []
        for path in included:
            if _BREAKS_LINE_INFO.search(path.name):
                raise UsageError(f"nvcc cannot compile a file with the name {path.name!r}")
            lines.append(f'#include "{self._reachable(path.parent) / path.name}"\n')
        (self.folder / name).write_bytes(os.fsencode("".join([*lines, ending])))
        return str(self.folder / name)

    def include_flag(self, first: Sequence[Path], last: Sequence[Path]) -> str:
        """Return a flag that has folders searched for headers before and after the usual ones."""
        options = [f"-I{self._reachable(folder)}" for folder in first]
        options += [f"-idirafter{self._reachable(folder)}" for folder in last]
        escaped = (re.sub(r"""[\s'"\\]""", r"\\\g<0>", option) for option in options)
        response_file = self.folder / "include-paths"
        response_file.write_bytes(os.fsencode("\n".join(escaped)))
        return f"-Xcompiler=@{shlex.quote(str(response_file))}"

    def take_preprocessed(self) -> list[str]:
        """Return and delete the preprocessor's outputs: one for the host and one for the device."""
        texts = []
        for path in sorted(self.folder.glob("*.ii")):
            text = path.read_bytes().decode(errors="surrogateescape")
            texts.append(text.replace(self.folder.name, "workspace"))  # That name is random.
            path.unlink()
        return texts

    def _reachable(self, folder: Path) -> Path:
        if not _BREAKS_LINE_INFO.search(str(folder)):
            return folder
        # The emulator tells this package's headers from the user's by the package's name.
        return self._link(folder, "pytest_gemm" if "pytest_gemm" in folder.parts else "source")

    def _link(self, target: Path, name: str) -> Path:
        self._links += 1
        link = self.folder / str(self._links) / name
        link.parent.mkdir()
        link.symlink_to(target)
        return link
