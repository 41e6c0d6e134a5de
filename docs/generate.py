"""Writes the reference pages that come from the docstrings and the help texts: `make reference`."""

import inspect
import re
from collections import Counter
from pathlib import Path
from typing import Any

import typer

import gapless
from gapless.cli import app

FOLDER = Path(__file__).parent / "reference"
NOTICE = (
    "<!-- `make reference` writes this page from the code. Edit the code, and not this page. -->"
)


def pages() -> dict[Path, str]:
    written = {FOLDER / "api.md": _api(), FOLDER / "commands.md": _commands()}
    return {path: "\n\n".join([NOTICE, *parts]) + "\n" for path, parts in written.items()}


def _api() -> list[str]:
    members = {name: getattr(gapless, name) for name in gapless.__all__}
    parts = ["# Python API", "Import all these names from `gapless`.", "## Functions"]
    for name, member in members.items():
        if not inspect.isclass(member):
            parts += [f"### {name}", f"`{name}{_signature(member)}`", *_paragraphs(member)]
    classes = {name: member for name, member in members.items() if inspect.isclass(member)}
    errors = {name: kind for name, kind in classes.items() if issubclass(kind, Exception)}
    parts.append("## Classes")
    for name, kind in classes.items():
        if name not in errors:
            parts += [f"### {name}", *_paragraphs(kind)]
    listed = (f"- `{name}`: {' '.join(_paragraphs(kind))}" for name, kind in errors.items())
    return [*parts, "## Errors and warnings", "\n".join(listed)]


def _signature(function: Any) -> str:
    signature = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    return re.sub(r"<function (\w+) at \w+>", r"\1", str(inspect.Signature(bare)))


def _paragraphs(member: Any) -> list[str]:
    """A docstring as Markdown. Its example is left out, since the guides have their own."""
    parts = []
    for paragraph in (inspect.getdoc(member) or "").split("\n\n"):
        title, _, body = paragraph.partition(":\n")
        if title in ("Args", "Attributes"):
            entries = (entry.partition(": ") for entry in re.split(r"\n(?= {4}\S)", body))
            lines = (f"- {_as_code(names)}: {_prose(text)}" for names, _, text in entries)
            parts.append("\n".join(lines))
        elif title == "Returns":
            parts.append(f"**Returns:** {_prose(body)}")
        elif title != "Example":
            parts.append(_prose(paragraph))
    return parts


def _commands() -> list[str]:
    """An argument that several commands share is explained once, at the end."""
    commands = typer.main.get_command(app).commands
    shown = {name: _explained(command) for name, command in commands.items()}
    uses = Counter(line for lines in shown.values() for line in lines.values())
    parts = ["# Commands", "`gapless COMMAND --help` prints the same explanations."]
    for name, command in commands.items():
        own = [line for line in shown[name].values() if uses[line] == 1]
        shared = [f"`{flag}`" for flag, line in shown[name].items() if uses[line] > 1]
        parts += [f"## {name}", *map(_prose, command.help.split("\n\n")), "\n".join(own)]
        if shared:
            parts.append(f"It [also takes](#shared-arguments) {', '.join(shared)}.")
    shared = sorted(line for line, count in uses.items() if count > 1)
    return [*filter(None, parts), "## Shared arguments", "\n".join(shared)]


def _explained(command: Any) -> dict[str, str]:
    """An item of a list for each argument of a command, by the argument's name."""
    lines = {}
    for each in (each for each in command.params if not each.hidden):
        if each.param_type_name == "argument":
            name = usage = each.metavar or each.name.upper()
        else:
            name = " / ".join([*each.opts, *each.secondary_opts])
            usage = each.get_help_record(typer.Context(command))[0]
        default = f" The default is {each.default}." if each.default else ""
        lines[name] = f"- `{usage}`: {_prose(each.help)}{default}"
    return lines


def _as_code(names: str) -> str:
    return re.sub(r"\w+", r"`\g<0>`", names.strip())


def _prose(text: str) -> str:
    """One line, in which the star of V* or Q* starts no italics."""
    return re.sub(r"\b([VQ])\*", r"\1\\*", " ".join(text.split()))


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
