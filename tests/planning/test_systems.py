"""Large chains: each goes to the method that suits it, and the answer solves its equations."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import splu

import gapless
from gapless.planning import systems
from gapless.planning.chains import Chain
from gapless.planning.systems import LinearSystem

SIZE = 4_000
HERE = np.arange(SIZE)


def visits_matrix(targets, staying):
    """I − Pᵀ, where each state goes to one of its `targets` if play goes on."""
    chances = np.full(targets.size, staying / len(targets))
    cells = targets.ravel(), np.tile(HERE, len(targets))
    return sparse.eye_array(SIZE) - sparse.csr_array((chances, cells), (SIZE, SIZE))


def board_game():
    """Play moves on through 40 stages, and is now and then sent back."""
    rng = np.random.default_rng(0)
    onward = (HERE // 100 + 1) * 100 + rng.integers(100, size=(3, SIZE))
    back = rng.integers(np.maximum(1, HERE // 100 * 100))
    return visits_matrix(np.where(rng.random((3, SIZE)) < 0.05, back, onward % SIZE), 0.98)


def corridor():
    return visits_matrix(np.array([HERE - 1, HERE + 1]).clip(0, SIZE - 1), 1 - 1e-7)


def corridor_with_exits():
    """Every state can jump to the first, so that no order makes the matrix narrow."""
    jumps = sparse.csr_array((np.full(SIZE, 1e-9), (0 * HERE, HERE)), (SIZE, SIZE))
    return corridor() - jumps


@pytest.mark.parametrize(
    ("make", "method"),
    [(board_game, "iteration"), (corridor, "band"), (corridor_with_exits, "factors")],
)
def test_visits_from_one_start_are_found_by_the_cheapest_method(make, method):
    matrix, start = make(), (HERE == SIZE // 2).astype(float)
    system = LinearSystem(matrix)
    assert np.abs(matrix @ system.solve(start) - start).max() < 1e-6
    assert method == ("band" if system._band else "factors" if system.direct else "iteration")


def test_the_fill_is_counted_exactly():
    links = sparse.random_array((600, 600), density=0.003, rng=np.random.default_rng(0))
    system = LinearSystem(20 * sparse.eye_array(600) - links - links.T)
    heights = np.diff(splu(system._ordered.tocsc(), "NATURAL", relax=1).L.indptr) - 1
    assert system._cost_of_factors == np.sum(heights * (heights + systems._COST_OF_FILL))


def test_factors_that_would_not_fit_in_memory_are_never_made(monkeypatch):
    monkeypatch.setattr(systems, "free_memory", lambda: 0)
    monkeypatch.setattr(systems, "_MOST_ITERATIONS", 16)
    with pytest.raises(systems.SingularError):
        LinearSystem(corridor_with_exits()).solve((HERE == 0).astype(float))


@pytest.mark.parametrize("leaving", [1e-3, 1e-40])
def test_a_wide_chain_keeps_its_accuracy_however_rare_the_way_out(leaving):
    """On a torus that every state leaves with the same chance, play lasts 1 over that chance."""
    cells = np.arange(1200).reshape(40, 30)
    around = [np.roll(cells, by, axis).ravel() for by in (1, -1) for axis in (0, 1)]
    targets = np.column_stack([*around, np.full(1200, 1200)]).ravel()
    chances = np.tile([*[(1 - leaving) / 4] * 4, leaving], 1200)
    moves = sparse.csr_array((chances, (np.repeat(cells.ravel(), 5), targets)), (1201, 1201))
    table = gapless.from_arrays([moves], np.r_[np.ones(1200), -np.inf][:, None], discount=1).table
    assert Chain(table).gather(np.ones(1201))[:-1] == pytest.approx(1 / leaving, rel=1e-12)
