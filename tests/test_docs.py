"""Every `python` and `console` block of the docs runs, and prints what the docs say it does.

With `--refresh-docs`, a transcript whose numbers have changed is given the new ones.
"""

import doctest
import re
import shlex
import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest

import gapless
from docs import generate

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("benchmarks/*.md")])
FROM_AN_EMPTY_FOLDER = "README.md", "tutorial.md"
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
NUMBER = r"-?\d+(?:,\d{3})*(?:\.\d+)?(?:e[+-]?\d+)?"
LINK = re.compile(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)")
NEEDS_STORM = re.compile(r"\.(prism|jani|drn)\b")


def shows(expected, printed):
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    return not expected.strip() or doctest.OutputChecker().check_output(expected, printed, flags)


def refreshed(expected, printed):
    """The transcript with the numbers that were printed, if its words are still right."""
    pieces = re.split(NUMBER, expected)
    loose = [re.sub(r"(\\\s)+", r"\\s*", re.escape(piece)) for piece in pieces]
    pattern = f"({NUMBER})".join(loose).replace(re.escape("..."), ".*?")
    if not (found := re.fullmatch(pattern, printed, re.DOTALL)):
        return expected
    return "".join(map("".join, zip(pieces, [*found.groups(), ""], strict=True)))


def leads_somewhere(page, file, anchor):
    target = page.parent / file if file else page
    if not anchor or not target.exists():
        return target.exists()
    headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8").lower(), re.MULTILINE)
    return anchor in (re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings)


def test_every_link_leads_somewhere():
    links = [(page, *link) for page in PAGES for link in LINK.findall(page.read_text("utf-8"))]
    assert [link for link in links if not leads_somewhere(*link)] == []


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))],
    ids=lambda page: page.name,
)
def test_page(page, tmp_path, monkeypatch, command, request):
    if page.name not in FROM_AN_EMPTY_FOLDER:
        shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    names = {"__name__": "__docs__"}
    blocks = BLOCK.findall(page.read_text("utf-8"))
    runnable = [each for each in blocks if find_spec("stormpy") or not NEEDS_STORM.search(each[1])]
    for language, block in runnable:
        if language == "python":
            exec(compile(block, page.name, "exec"), names)
            continue
        for line, expected in COMMAND.findall(block):
            program, *arguments = shlex.split(line.replace("\\\n", ""))
            assert program == "gapless"
            status, output, errors = command.run(*arguments)
            printed = output if status == 0 else errors
            if request.config.getoption("refresh_docs") and not shows(expected, printed):
                stale, expected = f"{line}\n{expected}", refreshed(expected, printed)
                text = page.read_text("utf-8").replace(stale, f"{line}\n{expected}")
                page.write_text(text, "utf-8")
            assert shows(expected, printed), f"$ {line}\n{errors}{output}"
            assert status == 0 or expected.startswith("Error")
    if left := len(blocks) - len(runnable):
        pytest.skip(f"{left} examples of {page.name} need stormpy. The others passed.")


def test_refreshing_changes_the_numbers_of_a_transcript_and_not_its_words():
    shown = "...\nPlayed  900 episodes\nValue   [0.5, 2]\n...\n"
    printed = "Problem  4 states\nPlayed  1,200 episodes\nValue   [-0.25, 1e-05]\nSaved\n"
    assert refreshed(shown, printed) == "...\nPlayed  1,200 episodes\nValue   [-0.25, 1e-05]\n...\n"
    assert refreshed(shown, printed.replace("episodes", "steps")) == shown


def test_the_generated_pages_are_up_to_date():
    stale = [
        page.name for page, text in generate.pages().items() if page.read_text("utf-8") != text
    ]
    assert not stale, "Run `make reference`."


def test_the_examples_in_the_docstrings_run():
    runner = doctest.DocTestRunner()
    for name in gapless.__all__:
        text, names = getattr(gapless, name).__doc__, {"gapless": gapless}
        runner.run(doctest.DocTestParser().get_doctest(text, names, name, None, 0))
    assert runner.tries > 0 == runner.failures
