"""`learn --generative`: its certificates, its order of play, resuming, and what it refuses."""

import os
from contextlib import suppress
from itertools import count, pairwise

import numpy as np
import pytest

import gapless
from gapless.certificates.means import Tally
from gapless.certificates.occupancy import Bet
from gapless.certificates.tabular import uniform_sets
from gapless.learners.generative.audit import Audit
from gapless.learners.generative.search import Search
from gapless.runs.request import Request
from gapless.runs.runner import Job
from gapless.runs.truth import GroundTruth
from gapless.simulation.draws import TableDraws
from gapless.simulation.resources import Resources
from tests.varied import generative_is_wrong, two_coins, varied_problem


class Walk:
    start, horizon, states, reward_range = 0, 4, range(4), (0, 2)

    def actions(self, state):
        return (0, 1) if state < 3 else ()

    def sample(self, state, action, rng):
        return state + int(rng.random() < 0.3 + 0.3 * action), action + rng.random()


class KnownWalk(Walk):
    def outcomes(self, state, action):
        moves = 0.3 + 0.3 * action
        return [(moves, state + 1, action + 0.5), (1 - moves, state, action + 0.5)]


def learn(source, width=1.0, **options):
    problem = source if isinstance(source, gapless.Problem) else gapless.load(source)
    return gapless.learn(problem, until_width=width, generative=True, **options)


def resumed(job, state):
    with job.runner(Resources(), state) as runner:
        while not runner.finished:
            runner.advance()
        return runner.result()


def figures(run):
    return run.steps, run.certificate, run.curve.rows(), run.policy.play.tolist()


def test_it_closes_in_far_fewer_steps_than_episodes_do():
    problem = gapless.load("riverswim")
    drawn, played = learn(problem, 0.4), gapless.learn(problem, until_width=0.4)
    proved = drawn.certificate
    assert proved.width <= 0.4
    assert proved.lower <= drawn.policy_value <= drawn.optimal_value <= proved.upper
    assert drawn.steps < played.steps / 3


def test_varied_problems_are_covered():
    assert not any(generative_is_wrong(varied_problem(seed), seed) for seed in range(15))


def test_a_bound_without_its_price_is_seen_to_miss(monkeypatch):
    def misses():
        return sum(generative_is_wrong(two_coins(seed), seed, 0.9) for seed in range(12))

    assert misses() <= 2
    values = Bet.values
    monkeypatch.setattr(Bet, "values", lambda bet, *rest: values(bet, *rest) - 4 * bet.price.max())
    assert misses() >= 6


def test_tables_are_drawn_from_by_their_chances():
    table = varied_problem(2).table
    choices = np.arange(len(table.mean_reward)).repeat(20_000)
    after, rewards = TableDraws(table, 0).some_of(choices, 0)
    for choice, (first, end) in enumerate(pairwise(table.first_outcome)):
        for outcome in range(first, end):
            hits = (after == table.next_state[outcome]) & (rewards == table.reward[outcome])
            assert hits[choices == choice].mean() == pytest.approx(
                table.probability[outcome], abs=0.015
            )


def test_prices_and_test_functions_come_before_the_draws_that_are_bet_on(monkeypatch):
    """Other luck from some draw on changes nothing that the bet on that draw was made with."""
    pay, some_of = Bet.pay, TableDraws.some_of

    def bets(changed_from):
        made, steps = [], [0]

        def drawn(draws, choices, first):
            steps[0] = first + len(choices)
            return some_of(draws, choices, first + (first >= changed_from) * 10**9)

        def paid(bet, test, fresh):
            made.append((steps[0], bet.price.copy(), bet.group, test.onward, test.draws, fresh))
            pay(bet, test, fresh)

        monkeypatch.setattr(TableDraws, "some_of", drawn)
        monkeypatch.setattr(Bet, "pay", paid)
        learn("riverswim")
        return made

    usual = bets(np.inf)
    for (began, price, *_), (ended, later, *_, fresh) in pairwise(usual):
        assert later == pytest.approx(price * later.max() / price.max())
        assert fresh.visits.sum() <= ended - began
    assert usual[0][-1].visits.sum() < 0.6 * usual[0][0]  # the pilot's are not among them
    other = bets(usual[4][0])
    for fixed, same in zip(usual[5][1:-1], other[5][1:-1], strict=True):
        assert np.array_equal(fixed, same)
    assert not np.array_equal(usual[5][-1].times, other[5][-1].times)


def test_each_new_bet_and_policy_has_fresh_draws_and_a_share_of_delta_of_its_own(monkeypatch):
    pay, freeze, lower_bound = Bet.pay, Audit.freeze, Tally.lower_bound
    of_bets, of_policies, rounds = [], [], count(1)

    def paid(bet, test, fresh):
        of_bets.extend([np.exp(-bet.log_inverse_delta)] * (not bet.paid.any()))
        pay(bet, test, fresh)

    def frozen(audit, *choice):
        freeze(audit, *choice)
        assert audit.returns.episodes == 0
        of_policies.append(0.0)

    def bounded(returns, delta, bets):
        of_policies[-1] = delta
        return lower_bound(returns, delta, bets)

    monkeypatch.setattr(Bet, "pay", paid)
    monkeypatch.setattr(Audit, "freeze", frozen)
    monkeypatch.setattr(Tally, "lower_bound", bounded)
    monkeypatch.setattr(Search, "_is_hopeless", lambda *_: next(rounds) in (2, 4))
    monkeypatch.setattr(Search, "_would_freeze_again", lambda *_: len(of_policies) < 3)
    learn("riverswim")
    in_turn = np.array([0.8, 0.2 / 2, 0.2 / 6])
    assert of_bets == pytest.approx(0.05 * 0.4 * in_turn)
    assert of_policies == pytest.approx(0.05 * 0.44 * in_turn)


def test_the_upper_end_is_the_bet_at_the_start_unclipped_and_with_the_uniform_sets(monkeypatch):
    values, asked = Bet.values, []

    def watched(bet, counts, radius, left_out):
        asked.append((radius, uniform_sets(runner._evidence, 0.05 * 0.06)[0].radius))
        found = values(bet, counts, radius, left_out)
        found[:2] += [[100], [-100]]  # which cancel at the start, unless one is clipped
        asked.append(found[:2].mean(axis=0).max())
        return found

    monkeypatch.setattr(Bet, "values", watched)
    problem = gapless.load("riverswim", start={0: 0.5, 1: 0.5})
    job = Job(GroundTruth(problem), Request(until_width=1.0, generative=True))
    with job.runner(Resources(), None) as runner:
        while not asked:
            runner.advance()
        (radius, uniform), bound = asked
        assert radius == pytest.approx(uniform)
        assert runner.result().certificate.upper == pytest.approx(bound)


def test_only_the_first_draws_of_an_audit_are_bet_on(monkeypatch):
    first_draws, surplus = Search._first_draws, []

    def watched(search, times, episodes):
        before = search.steps
        counts = yield from first_draws(search, times, episodes + 50 * bool(episodes))
        assert np.array_equal(counts.visits, times)
        surplus.append(search.steps - before - times.sum())
        return counts

    monkeypatch.setattr(Search, "_first_draws", watched)
    learn("riverswim")
    assert max(surplus) > 100


def test_rules_that_sample_are_certified_and_say_what_was_tested():
    proved = learn(Walk()).certificate
    assert proved.lower <= gapless.solve(gapless.load(KnownWalk())).value <= proved.upper
    assert proved.width <= 1
    assert "Tested: `sample` remembers nothing of earlier draws." in proved.assumptions


@pytest.mark.parametrize("rules", [Walk, KnownWalk])
def test_it_resumes_exactly_from_any_moment(rules):
    truth = GroundTruth(gapless.load(rules()))
    job = Job(truth, Request(until_width=1.0, generative=True))
    states = []
    with job.runner(Resources(), None) as runner:
        while not runner.finished:
            runner.advance()
            states.append(job.state(runner))
        whole = figures(runner.result())
    for state in [*states[:: len(states) // 4], states[-1]]:
        assert figures(resumed(job, state)) == whole


def test_a_round_that_is_planned_otherwise_on_resuming_gives_no_move_anothers_outcome(monkeypatch):
    problem = gapless.load("deep-sea", size=3)
    job = Job(GroundTruth(problem), Request(until_width=0.05, generative=True))
    with job.runner(Resources(), None) as runner:
        while runner.progress().steps < 100 or not len(runner.saved()["tape"]):
            runner.advance()
        state = job.state(runner)
    rounded, note = Search._rounded, Search._note

    def checked(search, choices, outcomes):
        assert np.all(problem.support().find(choices, outcomes[0]) >= 0)
        note(search, choices, outcomes)

    monkeypatch.setattr(Search, "_rounded", lambda search, draws: rounded(search, 1.5 * draws))
    monkeypatch.setattr(Search, "_note", checked)
    run = resumed(job, state)
    assert run.certificate.lower <= run.optimal_value <= run.certificate.upper


def test_workers_change_nothing():
    assert figures(learn(Walk(), workers=2)) == figures(learn(Walk()))


def test_a_cap_is_kept_and_still_gives_both_ends():
    run = learn("riverswim", 0.01, steps=20_000)
    assert run.steps <= 20_000
    assert run.certificate.lower <= run.optimal_value <= run.certificate.upper
    assert run.certificate.width < 1.2
    assert "reached its cap" in run.notes[-1]


def test_states_that_play_cannot_reach_cost_little():
    class Far(Walk):
        states = range(1_500)

        def actions(self, state):
            return 0, 1

        def sample(self, state, action, rng):
            return min(1_499, state + action), rng.random()

    assert learn(Far()).steps < 1_500


@pytest.mark.parametrize("wears_after", [0, 700])
def test_rules_with_a_memory_are_refused(wears_after):
    class Worn(Walk):
        calls = 0

        def sample(self, state, action, rng):
            self.calls += 1
            after, reward = super().sample(state, action, rng)
            return after, reward * (1 - (self.calls > wears_after) * (self.calls % 7) / 10)

    with pytest.raises(gapless.GaplessError, match=r"remembers|hide part"):
        learn(Worn(), 0.3)


def test_a_memory_that_only_a_repeated_move_wakes_is_refused():
    class Tiring(Walk):
        last, streak = None, 0

        def sample(self, state, action, rng):
            self.streak = (self.streak + 1) * (self.last == (state, action))
            self.last = state, action
            after, reward = super().sample(state, action, rng)
            return after, reward / (1 + (self.streak > 5))

    with pytest.raises(gapless.SimulatorError, match="remembers"):
        learn(Tiring(), 0.3, steps=5_000)


def test_resuming_does_not_clear_the_draws_of_rules_that_had_broken_down():
    class Breaking(Walk):
        calls = 0

        def sample(self, state, action, rng):
            self.calls += 1
            after, reward = super().sample(state, action, rng)
            return after, reward * (self.calls < 700)

    request = Request(until_width=0.01, generative=True, steps=1_200)
    job = Job(GroundTruth(gapless.load(Breaking())), request)
    with job.runner(Resources(), None) as runner, suppress(gapless.SimulatorError):
        while not runner.finished:
            state = job.state(runner)
            runner.advance()
    with pytest.raises(gapless.SimulatorError, match="remembers"):
        resumed(job, state)


@pytest.mark.parametrize("declared", [{"start": 3}, {"deterministic": True}])
def test_a_share_of_a_value_that_is_known_to_be_zero_is_not_sought(declared):
    rules = {"sample": lambda _, state, action, rng: (state + action, -1.0 * action), **declared}
    rules["reward_range"] = -1, 1
    run = learn(type("Idle", (Walk,), rules)(), "5%", steps=1_000)
    assert (run.certificate.lower, run.certificate.upper) == pytest.approx((0, 0))
    assert run.steps <= 6
    assert not run.notes


def test_chance_that_no_seed_sets_is_taken_as_declared():
    class Unseeded(Walk):
        def sample(self, state, action, rng):
            return super().sample(state, action, np.random.default_rng(list(os.urandom(8))))

    job = Job(GroundTruth(gapless.load(Unseeded())), Request(until_width=3, generative=True))
    with job.runner(Resources(), None) as runner:
        while not runner.finished:
            runner.advance()
        for run in runner.result(), resumed(job, job.state(runner)):
            assert run.certificate.assumptions[-1].startswith("Declared: `sample`")


@pytest.mark.parametrize(
    ("declared", "options", "message"),
    [
        ({"reward_range": (0, 1)}, {}, "outside the reward range"),
        ({"value_range": (0, 3)}, {}, "outside the value range"),
        ({}, {"fixed_rewards": True}, "two different rewards"),
        ({}, {"deterministic": True, "fixed_rewards": False}, "two outcomes"),
    ],
)
def test_false_declarations_are_refused(declared, options, message):
    with pytest.raises(gapless.ProblemError, match=message):
        learn(gapless.load(type("Wrong", (Walk,), declared)(), **options), 0.5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["riverswim"], "Give --until-width"),
        (["riverswim", "--until-width", 1, "--episodes", 9], "Leave out --episodes"),
        (["riverswim", "--until-width", 1, "--discount", 0.9], "needs a horizon"),
        (["random-game", "--until-width", 1], "only one player chooses"),
        (["continuous-linear-mdp", "--until-width", 1], "can be set to any state"),
    ],
)
def test_what_it_cannot_take_is_named(command, arguments, message):
    assert message in command.refusal("learn", *arguments, "--generative")


def test_the_command_saves_a_policy_and_a_report(command, tmp_path):
    text = command.text("learn", "riverswim", "--generative", "--until-width", 2, "--out", tmp_path)
    assert "draws from any state" in text
    page = (tmp_path / "report.html").read_text()
    assert "Bracket" in page
    assert "kl-vi" not in page
    assert gapless.evaluate(gapless.load("riverswim"), tmp_path / "policy.csv").value > 3
