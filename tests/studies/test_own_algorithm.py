"""Plug-ins, and `check_agent`: it passes sound agents, and names each kind of fault."""

import importlib
import threading
from pathlib import Path

import cloudpickle
import numpy as np
import pytest

import gapless
from gapless.learners.base import ALGORITHMS, find_learner

COMPILED = (Path(__file__).parents[2] / "examples" / "my_compiled.py").read_text()


@pytest.fixture
def optimist():
    return importlib.import_module("my_agent").Optimist


def compiled(old="", new=""):
    """The compiled example with one edit, defined anew as in a notebook."""
    assert old in COMPILED
    names = {"__name__": "__main__"}
    exec(compile(COMPILED.replace(old, new), "cell.py", "exec"), names)
    return names["Optimist"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", [name for name in ALGORITHMS if name != "random"])
def test_every_built_in_passes(name):
    lines = gapless.check_agent(name)
    assert len(lines) >= 2 + find_learner(name).plays_games
    assert all(line.endswith("legal, repeatable, restores, learns") for line in lines)


def test_random_play_is_sound_and_draws_a_warning():
    with pytest.warns(gapless.GaplessWarning, match="little better than at random"):
        lines = gapless.check_agent("random")
    assert all(line.endswith("legal, repeatable, restores") for line in lines)


@pytest.mark.filterwarnings("error")
def test_the_two_examples_pass_and_have_the_same_exact_regret():
    problem, names = gapless.load("gap-game"), ["py:my_agent:Optimist", "py:my_compiled:Optimist"]
    assert [len(gapless.check_agent(name)) for name in names] == [3, 3]
    plain, fast = (gapless.learn(problem, name, episodes=200, seed=1) for name in names)
    assert plain.regret == pytest.approx(fast.regret, rel=1e-12)
    assert plain.settings == fast.settings == {"bonus": 0.5}


@pytest.mark.filterwarnings("ignore::gapless.GaplessWarning")
def test_each_fault_of_a_plain_class_is_named(optimist):
    class Numbers(optimist):
        def act(self, step, state):
            return 1

    class NeverEnds(optimist):
        def observe(self, step, state, action, reward, next_state):
            if step + 1 < self.task.horizon:
                max(self.values(step + 1, next_state))

    class Unseeded(optimist):
        def act(self, step, state):
            return np.random.default_rng().choice(self.task.actions(step, state))

    class Shares(optimist):
        def __init__(self, task):
            super().__init__(task)
            Shares.q = self.__dict__.pop("q")

    class Draws(optimist):
        def act(self, step, state):
            rng = self.__dict__.setdefault("rng", np.random.default_rng(self.task.seed))
            return rng.choice(self.task.actions(step, state))

    class PoolsSteps(optimist):
        def values(self, step, state):
            return super().values(0, state) if step < self.task.horizon else {}

    class Forgets(optimist):
        def save(self):
            return {}

        def restore(self, arrays):
            pass

    class SavesObjects(Forgets):
        def save(self):
            return {"q": self.q}

    faults = {
        Numbers: "named actions.*returned 1.*jump, wait, climb",
        NeverEnds: r"terminal states.*observe raised ValueError.*\(test_own_algorithm.py, line",
        Unseeded: "same seed",
        Shares: "same seed",
        Draws: "Calling `act` changes",
        PoolsSteps: "changed during an episode",
        Forgets: "After `save` and `restore`",
        SavesObjects: "save must return a dict",
        dict: "has no method `act`",
    }
    for agent, message in faults.items():
        with pytest.raises(gapless.GaplessError, match=message):
            gapless.check_agent(agent)


def test_an_agent_that_maximises_for_min_draws_a_warning(optimist):
    class OneSided(optimist):
        def act(self, step, state):
            q = self.values(step, state)
            return max(q, key=lambda action: (self.visits[step, state, action] < 5, q[action]))

    with pytest.warns(gapless.GaplessWarning, match="On a game.*plays min little better"):
        gapless.check_agent(OneSided)
    OneSided.self_play = False
    assert gapless.check_agent(OneSided)[-1] == "a game: legal, repeatable, learns"


def test_a_task_hands_over_the_problems_features(optimist):
    problem, tasks = gapless.load("linear-mdp", states=4, actions=2, d=3), []
    gapless.agent(type("Spy", (optimist,), {"__init__": lambda _, t: tasks.append(t)}), problem)
    assert np.array_equal(tasks[0].features(0, 1), problem.features[2:4])


def test_an_agent_that_hangs_is_named(optimist):
    release = threading.Event()

    class Hangs(optimist):
        def end_episode(self):
            release.wait()

    with pytest.raises(gapless.GaplessError, match=r"Hangs\.end_episode gave no answer"):
        gapless.learn(gapless.load("gap-game"), Hangs, episodes=1, timeout=0.5)
    release.set()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("return LOCAL", "return 0", "changed unreported"),
        ("return best", "return best + 2", "Return a rank from 0 to 1"),
        ("return best", "return memory.nothing", r"cannot compile.*'nothing'.*cell\.py"),
        ("return best", "return len(np.zeros(best))", "may not make new arrays"),
        ("@act.register(OptimistMemory)", "", "has no `act` for its memory"),
        ("nodes.horizon)", "nodes.horizn)", r"build raised AttributeError.*cell\.py"),
    ],
)
def test_each_fault_of_a_compiled_learner_is_named(old, new, message):
    with pytest.raises(gapless.GaplessError, match=message):
        gapless.check_agent(compiled(old, new))


def test_a_compiled_learner_that_is_defined_again_runs_its_new_code():
    def action(learner):
        return gapless.agent(learner, gapless.load("gap-mdp")).act(0, 0)

    edits = ["return best", "return 1", "return best"]
    assert [action(compiled("return best", edit)) for edit in edits] == [0, 1, 0]


def test_a_compiled_learner_that_is_sent_without_its_module_says_why_it_cannot_run(monkeypatch):
    """This is what a Ray worker gets from a script: the class, and nothing registered on it."""
    sent = cloudpickle.dumps(compiled())
    monkeypatch.setattr(cloudpickle.cloudpickle, "_DYNAMIC_CLASS_TRACKER_BY_ID", {})
    with pytest.raises(gapless.GaplessError, match="On Ray it must be in a module"):
        gapless.agent(cloudpickle.loads(sent), gapless.load("gap-mdp"))


def test_the_docs_show_the_example_study_as_it_is_and_the_agent_is_short():
    root = Path(__file__).parents[2]
    text = (root / "docs/guides/compare-algorithms.md").read_text(encoding="utf-8")
    assert (root / "examples/tuning.toml").read_text("utf-8") in text
    assert len((root / "examples/my_agent.py").read_text().splitlines()) < 40
