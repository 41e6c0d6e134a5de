"""The build backend: Hatchling, with a hook that puts compiled code into the wheel.

The hook runs the commands that pyproject.toml lists, and ships what they compile. That code uses
only the instructions that every processor of its kind has. It is only a cache: with another system,
Python, NumPy or Numba, gapless passes it over and compiles. So the wheel is still for any platform.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path
from typing import Any

from hatchling import build
from hatchling.build import *  # noqa: F403
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_MOST_SECONDS = 600
_SCRIPT = """
import sys
from gapless._base.compiled import light_entry
from gapless.cli import app

light_entry.seconds_left = 0.0
for command in sys.argv[1:]:
    app(command.split(), standalone_mode=False)
"""


def get_requires_for_build_wheel(config_settings: dict[str, Any] | None = None) -> list[str]:
    """Hatchling's `require-runtime-dependencies` would burden an editable install too."""
    required = build.get_requires_for_build_wheel(config_settings)
    if os.environ.get("HATCH_BUILD_NO_HOOKS") in ("1", "true"):
        return required
    project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
    return [*required, *project["dependencies"]]


class Precompile(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            return
        self._scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        folder = Path(self._scratch.name)
        try:
            self._run_commands(folder)
        except (OSError, subprocess.SubprocessError) as error:
            cause = (
                error.stderr if isinstance(error, subprocess.CalledProcessError) else repr(error)
            )
            self.app.display_warning(f"The wheel will hold no compiled code.\n{cause}")
            return
        for file in sorted(folder.glob("cache/gapless/*.compiled")):
            build_data["force_include"][str(file)] = f"gapless/_precompiled/{file.name}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        if version != "editable":
            self._scratch.cleanup()

    def _run_commands(self, folder: Path) -> None:
        shutil.copytree(Path(self.root, "examples"), folder / "examples")
        environment = {k: v for k, v in os.environ.items() if not k.startswith("NUMBA_")}
        # pip reaches the build's own packages through PYTHONPATH.
        path = filter(None, [str(Path(self.root, "src")), os.environ.get("PYTHONPATH")])
        environment |= {
            "PYTHONPATH": os.pathsep.join(path),
            "NUMBA_CACHE_DIR": str(folder / "cache"),
            "NUMBA_CPU_NAME": "generic",
            "NUMBA_CPU_FEATURES": "",
        }
        subprocess.run(
            [sys.executable, "-Bc", _SCRIPT, *self.config["commands"]],
            cwd=folder,
            env=environment,
            capture_output=True,
            errors="replace",
            timeout=_MOST_SECONDS,
            check=True,
        )
