import gc
import json
import re

import pytest

from gapless.cli import main

# Compiling is most of the suite's time, and makes millions of objects that stay alive.
gc.set_threshold(100_000, 50, 100)

LINEAR = re.compile(r"linear|lsvi|vtr|box|mixture|features|test_reproduce")


def pytest_addoption(parser):
    parser.addoption("--refresh-docs", action="store_true", help="Update the docs' transcripts.")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A worker takes whole files. One takes all the linear learners, and compiles their kernels."""
    for item in items:
        group = "linear" if LINEAR.search(item.nodeid) else item.nodeid.partition("::")[0]
        item.add_marker(pytest.mark.xdist_group(group))


class Command:
    """Runs the command line in this process."""

    def __init__(self, capsys):
        self._capsys = capsys

    def run(self, *arguments):
        self._capsys.readouterr()
        with pytest.raises(SystemExit) as ending:
            main([str(argument) for argument in arguments])
        return ending.value.code, *self._capsys.readouterr()

    def text(self, *arguments):
        status, output, errors = self.run(*arguments)
        assert status == 0, errors
        return output

    def json(self, *arguments):
        return json.loads(self.text(*arguments, "--json"), parse_constant=pytest.fail)

    def figures(self, *arguments):
        """The runs of a `learn`, without their times."""
        return [{**run, "seconds": None} for run in self.json(*arguments)["runs"]]

    def refusal(self, *arguments):
        status, output, errors = self.run(*arguments)
        assert (status, output, errors.count("Error: ")) == (2, "", 1)
        return errors


@pytest.fixture
def command(capsys):
    return Command(capsys)


@pytest.fixture
def blank_figures(monkeypatch):
    """Reports get empty figures. Drawing takes seconds, and other tests look at it."""
    from matplotlib.figure import Figure

    save = Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda _, *to, **how: save(Figure((1, 1)), *to, **how))
