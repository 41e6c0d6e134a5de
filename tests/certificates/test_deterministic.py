"""Moves that are declared deterministic: one try settles each, and a second outcome is an error."""

import random

import polars as pl
import pytest

import gapless
from tests.logs import logged

DECLARED = "Declared: Moves are deterministic"


def is_declared(certificate):
    return any(line.startswith(DECLARED) for line in certificate.assumptions)


def is_exactly(certificate, value):
    return certificate.lower <= value <= certificate.upper < certificate.lower + 1e-5


def test_tic_tac_toe_closes_in_a_few_thousand_episodes():
    run = gapless.learn(gapless.load("tic-tac-toe"), until_width=1e-9)
    assert is_exactly(run.certificate, 0)
    assert is_declared(run.certificate)
    assert (run.exploitability, run.audited) == (0, 0)
    assert run.episodes < 5000


@pytest.mark.parametrize("objective", [{}, {"discount": 0.9}])
def test_a_table_is_deterministic_only_if_it_is_declared(objective):
    def run(**declared):
        problem = gapless.load("deep-sea", size=4, **objective, **declared)
        return gapless.learn(problem, until_width=1e-5, steps=2000)

    told, untold = run(deterministic=True), run()
    assert is_exactly(told.certificate, told.optimal_value)
    assert told.policy_value == pytest.approx(told.optimal_value)
    assert untold.certificate.width > 1e-3
    assert not is_declared(untold.certificate)


@pytest.mark.parametrize(
    ("source", "value", "words"),
    [
        ("riverswim", True, "several next states"),
        ("gym:FrozenLake-v1", True, "several next states"),
        ("continuous-linear-mdp", True, "cannot be declared"),
        ("deep-sea", "always", "deterministic"),
    ],
)
def test_a_declaration_that_cannot_hold_is_refused(source, value, words):
    with pytest.raises(gapless.GaplessError, match=words):
        gapless.load(source, deterministic=value)


class Steps:
    """Go up by 1 or 2, for as much, until 4 or 5 is reached. V* is 5 less the start."""

    start, horizon, reward_range = 0, 4, (0, 3)

    def actions(self, state):
        return [1, 2] if state < 4 else []


class ByForm(Steps):
    def successor(self, state, action):
        return state + action, action


class Unlisted(Steps):
    deterministic, slip, noise = True, 0, 0

    def sample(self, state, action, rng):
        after = state + action * (rng.random() >= self.slip)
        return after, action + self.noise * rng.uniform(-1, 1)


class Listed(Unlisted):
    states = range(6)


def rules(kind, **changes):
    game = kind()
    vars(game).update(changes)
    return game


@pytest.mark.parametrize("kind", [ByForm, Unlisted, Listed])
def test_rules_declare_it_in_words_or_by_their_form(kind):
    run = gapless.learn(gapless.load(kind()), until_width=1e-9, episodes=50)
    assert is_exactly(run.certificate, 5)
    assert is_declared(run.certificate)
    assert not gapless.load(kind(), deterministic=False).deterministic


def test_a_successor_may_not_be_drawn():
    drawn = rules(ByForm, successor=lambda state, action: (state + random.choice([1, 2]), 0))
    with pytest.raises(gapless.GaplessError, match="draws random numbers"):
        gapless.load(drawn)
    with pytest.raises(gapless.GaplessError, match=r"Return \(next state, reward\)"):
        gapless.load(rules(ByForm, successor=lambda state, action: state + action))


@pytest.mark.parametrize("kind", [Unlisted, Listed])
@pytest.mark.parametrize(
    ("fault", "words"), [({"slip": 0.2}, "two outcomes"), ({"noise": 0.1}, "two different rewards")]
)
def test_a_second_outcome_is_an_error(kind, fault, words):
    with pytest.raises(gapless.GaplessError, match=words):
        gapless.learn(gapless.load(rules(kind, **fault)), episodes=100)


def test_an_outcome_from_before_a_save_still_counts(tmp_path):
    problem = gapless.load(Listed())
    agent = gapless.agent("kl-vi", problem)
    agent.observe(0, "0", 1, 1, "1")
    agent.save(tmp_path / "agent.npz")
    with pytest.raises(gapless.GaplessError, match="to '2', and earlier to '1'"):
        gapless.load_agent(tmp_path / "agent.npz", problem).observe(0, "0", 1, 1, "2")


@pytest.mark.parametrize("kind", [Unlisted, Listed])
def test_noisy_rewards_are_still_estimated(kind):
    problem = gapless.load(rules(kind, noise=0.1), fixed_rewards=False)
    found = gapless.learn(problem, episodes=500).certificate
    assert 4.7 < found.lower < 4.99 < 5.01 < found.upper


def test_a_random_start_is_still_estimated():
    start = {0: 0.5, 2: 0.5}
    known = gapless.learn(gapless.load(rules(Listed, start=start)), episodes=50).certificate
    assert is_exactly(known, 4)
    found = gapless.learn(gapless.load(rules(Unlisted, start=start)), episodes=300).certificate
    assert 3 < found.lower < 3.95 < 4.05 < found.upper
    drawn = rules(Unlisted, start=lambda: random.choice([0, 2]))
    with pytest.raises(gapless.GaplessError, match=r"two states.*deterministic='moves'"):
        gapless.learn(gapless.load(drawn), episodes=50)


def test_a_log_is_exact_on_the_moves_that_it_has():
    sea = gapless.load("deep-sea", size=3)
    log = logged(sea, gapless.solve(sea).policy, 1, 0)
    found = gapless.certify(log, sea, deterministic=True)
    assert found.lower == pytest.approx(0.99)
    assert is_declared(found)
    assert gapless.certify(log, sea).lower < 0.1


def test_a_log_with_a_second_outcome_is_refused():
    log = pl.DataFrame({"state": 0, "action": 0, "reward": 0.0, "next_state": [0, 0, 1]})
    known = {"states": 2, "actions": 1, "reward_range": (0, 1), "discount": 0.5, "start": 0}
    with pytest.raises(gapless.GaplessError, match=r"to 1, but to 0 on .*deterministic=False"):
        gapless.certify(log, **known, deterministic=True)
