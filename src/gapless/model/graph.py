"""Graph algorithms on a transition table: reachability, components and ranges of returns.

An *end component* is a set of choices that never lead out of their own states, and within which
each of those states can reach every other. Play that never ends settles in one.
"""

from typing import Any, NamedTuple

import numpy as np

from gapless._base.arrays import Flags, Floats, Ints, Range, constant, groups, items, offsets
from gapless._base.compiled import entry, kernel, light_entry
from gapless._base.limits import MAX_STATES
from gapless.model.nodes import Nodes, require_layers
from gapless.model.space import Space
from gapless.model.table import Table

_LAYERS_BETWEEN_SIZE_CHECKS = 64
_PLACED = 2 * MAX_STATES  # above any number that a search gives a state
_DISCOUNTED_RANGE_WORK = 2e8  # outcomes visited before the rest is bounded by a geometric sum


def transition_matrix(table: Table) -> Any:
    """The sparse [choices, states] probabilities. It shares the table's arrays: do not edit it."""
    from scipy import sparse

    arrays = table.probability, table.next_state, table.first_outcome.astype(np.int32)
    return sparse.csr_array(arrays, (len(table.mean_reward), len(table.owner)))


def keep_choices(table: Table, kept: Flags) -> Table:
    """`table` with these choices alone. A state that keeps none becomes terminal."""
    if kept.all():
        return table
    sizes = np.diff(table.first_outcome)
    # Where few are kept, taking by index is up to twice as fast as by flags.
    choices, outcomes = np.flatnonzero(kept), np.flatnonzero(np.repeat(kept, sizes))
    return Table(
        table.owner,
        offsets(kept.astype(np.int64)).take(table.first_choice),
        offsets(sizes.take(choices)),
        table.mean_reward.take(choices),
        table.next_state.take(outcomes),
        table.probability.take(outcomes),
        table.reward.take(outcomes),
    )


def keep_states(table: Table, kept: Flags) -> Table:
    """`table`, with every other state made terminal."""
    return keep_choices(table, kept[groups(table.first_choice)])


def subtable(table: Table, states: Ints) -> Table:
    """These `states` alone, numbered afresh in that order. No move may leave them."""
    choices = items(table.first_choice, states)
    outcomes, number = items(table.first_outcome, choices), np.empty(len(table.owner), np.int32)
    number[states] = np.arange(len(states))
    return Table(
        table.owner[states],
        offsets(table.first_choice[states + 1] - table.first_choice[states]),
        offsets(table.first_outcome[choices + 1] - table.first_outcome[choices]),
        table.mean_reward[choices],
        number[table.next_state[outcomes]],
        table.probability[outcomes],
        table.reward[outcomes],
    )


def terminal_states(table: Table) -> Flags:
    return np.diff(table.first_choice) == 0


def components(table: Table, connection: str = "strong") -> Ints:
    """Each state's connected component. No move leads to a higher number."""
    from scipy.sparse import csgraph

    # SciPy numbers components as its depth-first search finishes them, which a test checks.
    return csgraph.connected_components(_state_graph(table), connection=connection)[1]


def first_states(component: Ints) -> Ints:
    """For each state, the first state of its component."""
    _, first, position = np.unique(component, return_index=True, return_inverse=True)
    return first[position].astype(np.int32)


def moves_to(table: Table, targets: Flags) -> Floats:
    """The fewest moves in which each state can reach one of `targets`, or infinity."""
    return distances(_state_graph(table).T, np.flatnonzero(targets))


def distances(graph: Any, sources: Ints) -> Floats:
    """The fewest edges of a sparse `graph` from any of `sources` to each vertex, or infinity."""
    from scipy.sparse import csgraph

    if len(sources) == 0:
        return np.full(graph.shape[0], np.inf)
    return csgraph.dijkstra(graph, indices=sources, unweighted=True, min_only=True)


def can_reach(table: Table, targets: Flags) -> Flags:
    return np.isfinite(moves_to(table, targets))


def any_outcome(table: Table, flags: Flags) -> Flags:
    """The choices that have an outcome among the flagged ones."""
    return np.logical_or.reduceat(flags, table.first_outcome[:-1])


def leaves(table: Table, part: Ints) -> Flags:
    """The choices that can lead out of their state's `part`."""
    outcome_counts = np.diff(table.first_outcome[table.first_choice])
    return any_outcome(table, part[table.next_state] != np.repeat(part, outcome_counts))


def avoiding(table: Table, allowed: Flags, lost: Flags) -> Flags:
    """The `allowed` choices with which play can be kept clear of the `lost` states for ever."""
    state, kept, lost = groups(table.first_choice), allowed.copy(), lost.copy()
    entering = transition_matrix(table).tocsc()
    queue = np.empty(len(lost), np.int32)
    queue[: lost.sum()] = np.flatnonzero(lost)
    left = np.bincount(state[kept], minlength=len(lost))
    _discard(entering.indptr, entering.indices, state, kept, left, lost, queue, int(lost.sum()))
    return kept & ~lost[state]


def endless_choices(table: Table, allowed: Flags) -> Flags:
    """The `allowed` choices with which play can surely be kept going."""
    stuck = np.bincount(groups(table.first_choice)[allowed], minlength=len(table.owner)) == 0
    return avoiding(table, allowed, stuck)


def always_ends(table: Table, start: Ints) -> bool:
    """Whether play ends with probability 1, whatever the players do."""
    allowed = np.repeat(reachable_states(table, start), np.diff(table.first_choice))
    return not endless_choices(table, allowed).any()


def end_components(table: Table, allowed: Flags) -> tuple[Flags, Ints]:
    """The choices of the maximal end components within `allowed`, and each state's component."""
    # Loops are set aside, or a corridor of them would be peeled off at one state a round.
    loops = allowed & ~leaves(table, np.arange(len(table.owner), dtype=np.int32))
    inside = allowed & ~loops
    while (inside := endless_choices(table, inside)).any():
        component = components(keep_choices(table, inside))
        leaving = inside & leaves(table, component)
        if not leaving.any():
            return inside | loops, component
        inside &= ~leaving
    return loops, np.arange(len(table.owner), dtype=np.int32)


def can_surely_end(table: Table) -> Flags:
    """The states from which some policy, choosing for both players, ends with probability 1."""
    terminal = terminal_states(table)
    useful = leaves(table, np.arange(len(terminal), dtype=np.int32))
    while True:
        hopeful = can_reach(keep_choices(table, useful), terminal)
        safe = useful if hopeful.all() else avoiding(table, useful, ~hopeful)
        if np.array_equal(safe, useful):
            return hopeful
        useful = safe


def regroup(table: Table, choices: Ints, state: Ints) -> Table:
    """A table of these `choices`, each of which now belongs to the matching `state`."""
    choices = choices[np.argsort(state, kind="stable")]
    outcomes = items(table.first_outcome, choices)
    return Table(
        table.owner,
        offsets(np.bincount(state, minlength=len(table.owner))),
        offsets(np.diff(table.first_outcome)[choices]),
        table.mean_reward[choices],
        table.next_state[outcomes],
        table.probability[outcomes],
        table.reward[outcomes],
    )


def _state_graph(table: Table) -> Any:
    from scipy import sparse

    first = table.first_outcome[table.first_choice].astype(np.int32)
    arrays = table.probability, table.next_state, first
    graph = sparse.csr_array(arrays, (len(table.owner),) * 2, copy=True)
    graph.sum_duplicates()  # SciPy's search for components needs this
    return graph


@entry
def _discard(
    first_entering: Ints,
    entering: Ints,
    state: Ints,
    kept: Flags,
    left: Ints,
    lost: Flags,
    queue: Ints,
    size: int,
) -> None:
    """Drop each choice that can enter a lost state. A state with no choice `left` is lost too."""
    done = 0
    while done < size:
        for choice in entering[first_entering[queue[done]] : first_entering[queue[done] + 1]]:
            source = state[choice]
            left[source] -= kept[choice]
            if kept[choice] and left[source] == 0 and not lost[source]:
                lost[source], queue[size] = True, source
                size += 1
            kept[choice] = False
        done += 1


def reachable_nodes(space: Space, table: Table, start: Ints, horizon: int) -> Nodes:
    layers = [start]
    seen, found = np.zeros(space.states, np.bool_), np.empty(space.states, np.int32)
    nodes = slots = 0
    # Once a layer equals the one two steps before it, the rest repeat.
    while len(layers) <= horizon and not (
        len(layers) > 2 and np.array_equal(layers[-1], layers[-3])
    ):
        layers.append(np.sort(found[: _successors(table, constant(layers[-1]), seen, found)]))
        nodes += len(layers[-1])
        slots += int(space.action_counts[layers[-1]].sum())
        if len(layers) % _LAYERS_BETWEEN_SIZE_CHECKS == 0:
            require_layers(nodes, slots)
    cycle, missing = layers[-2:], horizon + 1 - len(layers)
    repeated = np.concatenate(cycle)
    require_layers(
        nodes + len(repeated) * missing // 2,
        slots + int(space.action_counts[repeated].sum()) * missing // 2,
    )
    layers += [cycle[step % 2] for step in range(missing)]
    sizes = np.array([len(layer) for layer in layers])
    return Nodes(space, horizon, offsets(sizes), np.concatenate(layers))


def reachable_states(table: Table, start: Ints) -> Flags:
    """The states that `start` can reach. This avoids SciPy, which is slow to import."""
    seen, queue = np.zeros(len(table.owner), np.bool_), np.empty(len(table.owner), np.int32)
    seen[start] = True
    queue[: len(start)] = start
    _search(table, seen, queue, len(start))
    return seen


def longest_path(table: Table, start: Ints) -> int | None:
    """The most moves that an episode can last, or None if a cycle can be reached."""
    reached = reachable_states(table, start)
    outcome_counts = np.diff(table.first_outcome[table.first_choice])
    targets = table.next_state[np.repeat(reached, outcome_counts)]
    waiting = np.bincount(targets, minlength=len(reached))
    sources = np.flatnonzero(reached & (waiting == 0))
    queue, depth = np.empty(len(reached), np.int32), np.zeros(len(reached), np.int64)
    queue[: len(sources)] = sources
    ordered = _topological_depths(table, waiting, queue, len(sources), depth)
    return int(depth.max()) if ordered == reached.sum() else None


def episodic_extremes(
    table: Table, nodes: Nodes, horizon: int, discount: float = 1.0
) -> tuple[Floats, Floats]:
    """For each step, the least and the greatest return from there on, widened to include 0."""
    bottom, top = np.zeros(horizon + 1), np.zeros(horizon + 1)
    later, now = np.zeros((2, len(table.owner), 2))
    for step in reversed(range(horizon)):
        states = nodes.state[nodes.layer(step)]
        bottom[step], top[step] = _extremes(table, states, discount, later, now)
        later, now = now, later
    return bottom, top


def discounted_extremes(table: Table, start: Ints, discount: float) -> Range:
    """Limits on the discounted return from any reachable state, widened to include 0."""
    states = np.flatnonzero(reachable_states(table, start)).astype(np.int32)
    later, now = np.zeros((2, len(table.owner), 2))
    for _ in range(int(np.clip(_DISCOUNTED_RANGE_WORK / len(table.reward), 1, 10_000))):
        bottom, top = _extremes(table, states, discount, later, now)
        change = now[states] - later[states]
        later, now = now, later
        if not change.any():
            break
    # The backup contracts, so its limit lies within this much of the last iterate.
    remainder = discount / (1 - discount)
    return (
        bottom + remainder * min(0.0, float(change[:, 0].min())),
        top + remainder * max(0.0, float(change[:, 1].max())),
    )


def total_extremes(table: Table, start: Ints) -> Range:
    """Limits on the return from any reachable state. They hold 0, and are ±inf if a cycle pays."""
    table = keep_states(table, reachable_states(table, start))
    component = components(table)
    source = component[groups(table.first_outcome[table.first_choice])]
    target = component[table.next_state]
    if np.any(table.reward[source == target]):
        return -np.inf, np.inf
    order, ends = np.argsort(source, kind="stable"), np.zeros((2, component.max() + 1))
    _extremes_in_order(source[order], target[order], table.reward[order], ends[0], ends[1])
    return float(ends[0].min()), float(ends[1].max())


@entry
def _extremes_in_order(
    source: Ints, target: Ints, reward: Floats, low: Floats, top: Floats
) -> None:
    for edge in range(len(source)):
        low[source[edge]] = min(low[source[edge]], reward[edge] + low[target[edge]])
        top[source[edge]] = max(top[source[edge]], reward[edge] + top[target[edge]])


@kernel
def outcome_span(table: Table, state: int) -> tuple[int, int]:
    """The first and the one-past-last outcome of all the choices of `state`."""
    first, last = table.first_choice[state], table.first_choice[state + 1]
    return table.first_outcome[first], table.first_outcome[last]


@kernel
def _enqueue_successors(table: Table, state: int, seen: Flags, queue: Ints, size: int) -> int:
    first, last = outcome_span(table, state)
    for successor in table.next_state[first:last]:
        if not seen[successor]:
            seen[successor] = True
            queue[size] = successor
            size += 1
    return size


@light_entry
def _successors(table: Table, states: Ints, seen: Flags, found: Ints) -> int:
    size = 0
    for state in states:
        size = _enqueue_successors(table, state, seen, found, size)
    for state in found[:size]:
        seen[state] = False
    return size


@light_entry
def _search(table: Table, seen: Flags, queue: Ints, size: int) -> None:
    done = 0
    while done < size:
        size = _enqueue_successors(table, queue[done], seen, queue, size)
        done += 1


@entry
def _topological_depths(table: Table, waiting: Ints, queue: Ints, size: int, depth: Ints) -> int:
    """Kahn's algorithm. Returns how many states it could put in order."""
    done = 0
    while done < size:
        first, last = outcome_span(table, queue[done])
        for successor in table.next_state[first:last]:
            depth[successor] = max(depth[successor], depth[queue[done]] + 1)
            waiting[successor] -= 1
            if waiting[successor] == 0:
                queue[size] = successor
                size += 1
        done += 1
    return size


@light_entry
def _extremes(table: Table, states: Ints, discount: float, later: Floats, now: Floats) -> Range:
    """Back up the worst (column 0) and the best (column 1) path from each of `states`."""
    bottom = top = 0.0
    for state in states:
        first, last = outcome_span(table, state)
        worst, best = (np.inf, -np.inf) if first < last else (0.0, 0.0)
        for outcome in range(first, last):
            successor = table.next_state[outcome]
            worst = min(worst, table.reward[outcome] + discount * later[successor, 0])
            best = max(best, table.reward[outcome] + discount * later[successor, 1])
        now[state, 0], now[state, 1] = worst, best
        bottom, top = min(bottom, worst), max(top, best)
    return bottom, top


class SearchOrder(NamedTuple):
    """Every state, by strongly connected component. No move leads to a later component."""

    states: Ints  # int32; those of a component are in the order in which the search left them
    first: Ints  # int32 [components + 1]
    place: Ints  # int32 [states], each one's position in `states`


class _Search(NamedTuple):
    """Room for Tarjan's algorithm, with a stack of its own in place of recursion."""

    low: Ints  # int32 [states]: 0, then the least number within reach, then _PLACED + its place
    path: Ints  # int64 [depth, 4]: a state, its number, its next outcome, and how many were waiting
    waiting: Ints  # int32, finished states whose component is not


def search_order(table: Table) -> SearchOrder:
    """The components in the order of a depth-first search (Tarjan 1972).

    SciPy finds the components too, but not this order within them. In it, one sweep of value
    iteration carries a value the whole length of any path that does not loop back.
    """
    count = len(table.owner)
    low, waiting = np.zeros(count, np.int32), np.empty(count, np.int32)
    search = _Search(low, np.empty((count, 4), np.int64), waiting)
    order = SearchOrder(np.empty(count, np.int32), np.zeros(count + 1, np.int32), low)
    found = _search_all(table, search, order)
    low -= _PLACED
    return order._replace(first=order.first[: found + 1])


def closed_states(table: Table, order: SearchOrder) -> Flags:
    """The states whose strongly connected component no move leaves."""
    component = groups(order.first).take(order.place)
    source = np.repeat(component, np.diff(table.first_outcome[table.first_choice]))
    is_closed = np.ones(len(order.first) - 1, np.bool_)
    is_closed[source[source != component.take(table.next_state)]] = False
    return is_closed.take(component)


@entry
def _search_all(table: Table, search: _Search, order: SearchOrder) -> int:
    low, path, waiting = search
    number = waits = found = 0
    # States are mostly numbered as they were found. So from the last one back, the search stays
    # shallow, and reads the table in order.
    for root in range(len(low) - 1, -1, -1):
        depth, entered = -1, root if low[root] == 0 else -1
        while entered >= 0 or depth >= 0:
            if entered >= 0:
                depth, number = depth + 1, number + 1
                low[entered] = path[depth, 1] = number
                path[depth, 0], path[depth, 3] = entered, waits
                path[depth, 2] = outcome_span(table, entered)[0]
            state, outcome = path[depth, 0], path[depth, 2]
            last = outcome_span(table, state)[1]
            while outcome < last and low[table.next_state[outcome]] != 0:
                low[state] = min(low[state], low[table.next_state[outcome]])
                outcome += 1
            if outcome < last:
                path[depth, 2], entered = outcome, table.next_state[outcome]
                continue
            waiting[waits], waits, entered = state, waits + 1, -1
            if low[state] == path[depth, 1]:
                _place(waiting[path[depth, 3] : waits], low, order, found)
                found, waits = found + 1, path[depth, 3]
            depth -= 1
    return found


@kernel
def _place(states: Ints, low: Ints, order: SearchOrder, group: int) -> None:
    for place, state in enumerate(states, order.first[group]):
        order.states[place], low[state] = state, _PLACED + place
    order.first[group + 1] = order.first[group] + len(states)
