"""Where to draw, and what prices to set, so that the occupancy bound ends as low as it can.

Nothing here bears on whether the bound holds. The counts so far stand in for the model, and the
bound's inductions are run on them as if the planned draws had been made. Following the moves that
the inductions choose gives the *flow* through each slot, which is how much its error counts at the
start. Two rules are then applied again and again, in small steps:

- A choice gets draws in proportion to the error that flows through it.
- A slot's price rises if its inflation costs more than the price does, and falls otherwise.

A slot is left out of the bet where the bound from counts alone is forecast to be the lower. The
arrays here have a column for each group, and a last one for that bound.
"""

import math
from typing import NamedTuple, cast

import numpy as np

from gapless._base.arrays import Floats
from gapless._base.compiled import entry, kernel
from gapless.certificates.certificate import USER
from gapless.certificates.counts import Counts, entries
from gapless.certificates.occupancy import Bet, ceiling_for, inflated
from gapless.learners.generative.survey import Survey
from gapless.model.nodes import acting_layers, node_at
from gapless.model.space import Start

_RADIUS = 15.0  # about that of a confidence set, times the draws behind it
_FEWEST_DRAWS = 10  # of a choice in the bet, which needs one in each round
_PRICE_OF_ROOM = 0.7  # the most of what a slot would lose by being left out
_EVEN_SHARE = 0.05  # of the draws, in case the counts mislead
_NOISE_WEIGHT = 0.5  # of the error by which a near tie may fall the wrong way
_NEAR_MOVE, _NEAR_GROUP = 0.05, 0.12  # of the bound's excess: as good as tied
_TIES_WEIGHT = 0.5  # of the same, in the width
_AS_GOOD = 1.01  # a later plan is kept within this factor, as it has settled further
_CATCHING_UP = 0.3  # of a step's range, by which a test function may pass its best forecast
_LAST_STEP = 0.15  # in the logarithm of the draws
_NEGLIGIBLE_FLOW = 1e-9
_TINY = 1e-100


class _Sketch(NamedTuple):
    counts: Counts
    top: Floats  # [layers], of the value range
    spread: Floats  # [slots]
    carried: Floats  # [slots, groups], what has been paid beyond the mean of what was tested


class Outlook(NamedTuple):
    excess: float  # of the forecast bound over the estimate of V*
    ties: float  # about what near ties will add to the bound, and take from the policy

    @property
    def excess_with_ties(self) -> float:
        return self.excess + _TIES_WEIGHT * self.ties


class _Sheet(NamedTuple):
    value: Floats  # [nodes, columns]
    worth: Floats  # [slots, columns]
    inflation: Floats  # [slots]
    exposure: Floats  # [slots], how much of a rise in the best outcome the inflation takes
    bonus: Floats  # [slots], of the bound from counts alone
    flow: Floats  # [nodes, columns]
    leak: Floats  # [columns], the flow through outcomes that have not been seen
    best_alone: Floats  # [layers], the best outcome in the last column, if it had no ceiling
    chance: Floats  # [most actions, columns], that each move is followed
    error: Floats  # [choices], what flows through each, as far as more draws would lessen it
    pull: Floats  # [slots], on each price, from -1 to 1
    ties: Floats  # [1], as in `Outlook`

    @staticmethod
    def blank(bet: Bet, choices: int) -> "_Sheet":
        nodes, columns, slots = len(bet.tested), bet.tested.shape[1] + 1, len(bet.price)
        widest = int(np.diff(bet.layout.first_slot).max())
        by_node, by_slot, by_action = ((rows, columns) for rows in (nodes, slots, widest))
        shapes = (
            by_node,
            by_slot,
            slots,
            slots,
            slots,
            by_node,
            columns,
            len(bet.layout.first_node),
            by_action,
            choices,
            slots,
            1,
        )
        return _Sheet._make(map(np.zeros, shapes))


class _Plan(NamedTuple):
    draws: Floats  # [choices], those still to be made
    asked: Floats  # [slots], the prices to try; empty once they are fixed
    left_out: Floats  # [slots], what the bound from counts alone is today
    trust: float  # in that, against its forecast


class Forecast:
    """Of one bet, by the draws so far."""

    def __init__(self, bet: Bet, seen: Survey) -> None:
        (low, high), (bottom, top) = seen.prior.ranges(USER)
        self._bet, self._seen, self._reward_span = bet, seen, high - low
        ceiling = np.maximum(bet.sign * bottom, bet.sign * top)
        self._sketch = _Sketch(seen.counts, ceiling, seen.spread, bet.paid.copy())
        self._sheet = _Sheet.blank(bet, len(seen.counts.visits))
        _take_off_tested(bet, self._sketch)

    def improve(
        self,
        draws: Floats,
        turns: int,
        step: float,
        asked: Floats | None = None,
        least: Floats | float = 0.0,
    ) -> Outlook:
        """Move the `draws` between the choices, in place. If prices are `asked`, set them too.

        The steps shrink from `step`, which is in the logarithm of the draws, and the best plan that
        was met is kept. No choice falls below its `least` share of the draws.
        """
        plan = _Plan(draws, np.zeros(0) if asked is None else asked, np.zeros(0), 0.0)
        price, total, drawn = self._bet.price, draws.sum(), self._seen.counts.visits > 0
        highest = self._reward_span + np.ptp(self._seen.greedy.nodes) + self._sketch.top.max()
        best = (outlook := self._work_out(plan)), draws.copy(), plan.asked.copy(), price.copy()
        for size in np.geomspace(step, _LAST_STEP, turns):
            error, pull = self._sheet.error[drawn], self._sheet.pull
            wanted = error / (error.sum() or 1.0) + _EVEN_SHARE / len(error)
            wanted *= total / wanted.sum()
            draws[drawn] *= np.exp(size * (wanted - draws[drawn]) / (wanted + draws[drawn]))
            spare = np.maximum(draws - least * total, 0.0)
            draws[:] = total * (least + spare * (1 - np.sum(least)) / (spare.sum() or 1.0))
            if (
                asked is not None
            ):  # a price may have been cut to its room, and then falls from there
                moved = np.where(pull < 0, price, asked) * np.exp(size / 2 * pull)
                asked[:] = np.minimum(moved, highest)
            outlook = self._work_out(plan)
            if outlook.excess_with_ties <= _AS_GOOD * best[0].excess_with_ties:
                best = outlook, draws.copy(), plan.asked.copy(), price.copy()
        outlook, draws[:], plan.asked[:], price[:] = best
        return outlook

    def to_test(self, draws: Floats, left_out: Floats, share: float) -> Floats:
        """What a round should add to the tested function, to bring it to a `share` of the final U.

        A forecast that has risen far is caught up with slowly, as the best outcome of a test
        function inflates every slot, even those that cannot lead there.
        """
        bet = self._bet
        _induct(bet, self._sketch, _Plan(draws, np.zeros(0), left_out, share**2), self._sheet)
        values, sizes = self._sheet.value[:, :-1], np.diff(bet.layout.first_node)
        first = bet.layout.first_node[:-1][sizes > 0]
        best, worst = np.maximum.reduceat(values, first), np.minimum.reduceat(values, first)
        most = (best + _CATCHING_UP * (best - worst + self._reward_span)).repeat(
            sizes[sizes > 0], 0
        )
        return np.minimum(share * values - bet.tested, (share - bet.share[0]) * most)

    def _work_out(self, plan: _Plan) -> Outlook:
        seen, sheet, start = self._seen, self._sheet, cast(Start, self._seen.prior.start)
        _induct(self._bet, self._sketch, plan, sheet)
        bounds = seen.at_start(sheet.value[:, :-1])
        excess = max(0.0, bounds.max() - seen.greedy.value)
        scale = max(excess, np.ptp(bounds), 1e-9 * abs(seen.greedy.value), _TINY)
        weight = np.exp((bounds - bounds.max()) / (_NEAR_GROUP * scale))
        for part in sheet.flow, sheet.error, sheet.ties:
            part[:] = 0.0
        sheet.flow[seen.start_nodes, :-1] = np.outer(start.probability, weight / weight.sum())
        _follow(self._bet, self._sketch, plan, sheet, scale)
        return Outlook(excess, float(sheet.ties[0]))


@entry
def _take_off_tested(bet: Bet, seen: _Sketch) -> None:
    layout, counts = bet.layout, seen.counts
    for step in range(acting_layers(layout) if bet.share[0] else 0):
        for node in range(layout.first_node[step], layout.first_node[step + 1]):
            for slot in range(layout.first_slot[node], layout.first_slot[node + 1]):
                choice = layout.first_choice[node] + slot - layout.first_slot[node]
                for outcome in entries(counts, choice):
                    after = bet.tested[node_at(layout, step + 1, counts.next_state[outcome])]
                    mass = counts.times[outcome] / counts.visits[choice]
                    reward = bet.share[0] * bet.sign * counts.reward[outcome]
                    for g in range(len(after)):
                        seen.carried[slot, g] -= mass * (reward + bet.discount * after[g])


@entry
def _induct(bet: Bet, seen: _Sketch, plan: _Plan, sheet: _Sheet) -> None:
    layout, counts, value = bet.layout, seen.counts, sheet.value
    alone = value.shape[1] - 1
    for step in range(acting_layers(layout) - 1, -1, -1):
        best = best_alone = -np.inf
        for node in range(layout.first_node[step + 1], layout.first_node[step + 2]):
            best_alone = max(best_alone, value[node, alone])
            for g in range(alone):
                best = max(best, value[node, g])
        best = bet.best_reward + bet.discount * best
        sheet.best_alone[step] = bet.best_reward + bet.discount * best_alone
        best_alone = min(seen.top[step], sheet.best_alone[step])
        for node in range(layout.first_node[step], layout.first_node[step + 1]):
            first = layout.first_slot[node]
            for slot in range(first, layout.first_slot[node + 1]):
                choice, worth = layout.first_choice[node] + slot - first, sheet.worth[slot]
                worth[:] = 0.0 if counts.visits[choice] else best_alone
                for outcome in entries(counts, choice):
                    after = value[node_at(layout, step + 1, counts.next_state[outcome])]
                    mass = counts.times[outcome] / counts.visits[choice]
                    reward = bet.sign * counts.reward[outcome]
                    for column in range(alone + 1):
                        worth[column] += mass * (reward + bet.discount * after[column])
                _add_bonus(
                    seen, sheet, slot, counts.visits[choice] + plan.draws[choice], best_alone
                )
                _add_price(bet, seen, plan, sheet, slot, bet.group[node], plan.draws[choice], best)
                for column in range(alone + 1):
                    is_better = slot == first or worth[column] > value[node, column]
                    value[node, column] = worth[column] if is_better else value[node, column]


@kernel
def _add_bonus(seen: _Sketch, sheet: _Sheet, slot: int, visits: float, best: float) -> None:
    """Turn a slot's mean into about its bound from counts alone. No outcome passes `best`."""
    worth, variance, radius = sheet.worth[slot], seen.spread[slot] ** 2, _RADIUS / max(1.0, visits)
    scale = max(best - worth[-1], math.sqrt(variance / (2 * radius)), _TINY)
    sheet.bonus[slot] = variance / (2 * scale) - scale * math.expm1(-radius)
    worth[-1] = min(best, worth[-1] + sheet.bonus[slot])


@kernel
def _add_price(
    bet: Bet,
    seen: _Sketch,
    plan: _Plan,
    sheet: _Sheet,
    slot: int,
    group: int,
    draws: float,
    best: float,
) -> None:
    """Turn a slot's means into about what each group will make of it."""
    worth, price, untested = sheet.worth[slot], bet.price[slot], 1 - bet.share[0]
    left_out = worth[-1]
    if plan.trust:
        left_out += plan.trust * (plan.left_out[slot] - left_out)
    room = left_out - worth[group]
    if len(plan.asked):
        price = min(plan.asked[slot], _PRICE_OF_ROOM * room) * (draws >= _FEWEST_DRAWS)
    if price > 0:
        scale = max(_TINY, draws * price / (bet.log_inverse_delta * untested))
        ceiling = ceiling_for(0.0, best - worth[group], scale)
        curvature = scale * (seen.spread[slot] / ceiling) ** 2 / 2
        sheet.exposure[slot] = untested * (1 - scale / ceiling)
        sheet.inflation[slot] = untested * (inflated(0.0, ceiling, scale) + curvature)
    if len(plan.asked):
        price = bet.price[slot] = price if 0 < price < room - sheet.inflation[slot] else 0.0
    for g in range(len(worth) - 1):
        in_bet = worth[g] + seen.carried[slot, g] + sheet.inflation[slot] + price * (g == group)
        worth[g] = in_bet if price > 0 else left_out


@entry
def _follow(bet: Bet, seen: _Sketch, plan: _Plan, sheet: _Sheet, scale: float) -> None:
    layout, counts = bet.layout, seen.counts
    tie = _NEAR_MOVE * scale / math.sqrt(acting_layers(layout))
    for step in range(acting_layers(layout)):
        sheet.leak[:] = 0.0
        for node in range(layout.first_node[step], layout.first_node[step + 1]):
            _weigh_moves(bet, seen, sheet, node, tie)
            for rank in range(layout.first_slot[node + 1] - layout.first_slot[node]):
                choice, through = layout.first_choice[node] + rank, sheet.chance[rank]
                visits = counts.visits[choice]
                flow = _charge(bet, seen, sheet, node, rank, plan.draws[choice])
                slot = layout.first_slot[node] + rank
                if flow < _NEGLIGIBLE_FLOW or visits == 0:
                    continue
                exposure = sheet.exposure[slot] * (bet.price[slot] > 0)
                unseen = min(0.5, _RADIUS / (visits + plan.draws[choice]) + exposure)
                for column in range(len(through)):
                    sheet.leak[column] += unseen * through[column]
                for outcome in entries(counts, choice):
                    after = sheet.flow[node_at(layout, step + 1, counts.next_state[outcome])]
                    mass = (1 - unseen) * counts.times[outcome] / visits
                    for column in range(len(through)):
                        after[column] += mass * through[column]
        sheet.leak[-1] *= sheet.best_alone[step] < seen.top[step]  # or else the ceiling binds
        _leak_to_best(sheet, layout.first_node[step + 1], layout.first_node[step + 2], scale)


@kernel
def _weigh_moves(bet: Bet, seen: _Sketch, sheet: _Sheet, node: int, tie: float) -> None:
    """A move is followed by about the chance that it will turn out to be the best."""
    first, chance = bet.layout.first_slot[node], sheet.chance
    actions = bet.layout.first_slot[node + 1] - first
    for column in range(chance.shape[1]):
        total = 0.0
        for rank in range(actions):
            visits = seen.counts.visits[bet.layout.first_choice[node] + rank]
            doubt = (1 - bet.share[0]) * seen.spread[first + rank] ** 2 / max(1, visits) + tie * tie
            gap = sheet.value[node, column] - sheet.worth[first + rank, column]
            chance[rank, column] = 1 / (1 + gap * gap / (4 * doubt)) ** 4
            total += chance[rank, column]
        for rank in range(actions):
            chance[rank, column] /= total


@kernel
def _charge(bet: Bet, seen: _Sketch, sheet: _Sheet, node: int, rank: int, draws: float) -> float:
    """Turn a move's chances into its flows, and note what they cost. Returns their sum."""
    slot, choice = bet.layout.first_slot[node] + rank, bet.layout.first_choice[node] + rank
    through, visits = sheet.chance[rank], max(1.0, seen.counts.visits[choice] + draws)
    in_groups = tied = 0.0
    for g in range(len(through) - 1):
        tied += sheet.flow[node, g] * through[g] * (1 - through[g])
        through[g] *= sheet.flow[node, g]
        in_groups += through[g]
    through[-1] *= sheet.flow[node, -1]
    flow, noise = in_groups + through[-1], tied * seen.spread[slot] / math.sqrt(visits)
    sheet.ties[0] += noise
    if bet.price[slot] > 0:
        inflation = in_groups * sheet.inflation[slot]
        price = through[bet.group[node]] * bet.price[slot]
        sheet.pull[slot] = (inflation - price) / (inflation + price + _TINY)
        sheet.error[choice] += inflation
    else:  # play goes on in the last column, and a higher price may be tried
        through[:] = 0.0
        through[-1], sheet.pull[slot] = flow, 0.5
    # A bonus falls by a power of the draws between ½ and 1, once there are enough to move it.
    bonus = 0.7 * through[-1] * sheet.bonus[slot] * min(1.0, visits / (2 * _RADIUS))
    sheet.error[choice] += (bonus + _NOISE_WEIGHT * noise) * draws / visits  # the planned share
    return flow


@kernel
def _leak_to_best(sheet: _Sheet, first: int, end: int, scale: float) -> None:
    """A bound sends the chance of an unseen outcome to the best node, so that one counts too."""
    for column in range(len(sheet.leak)):
        best, total = -np.inf, 0.0
        for node in range(first, end):
            best = max(best, sheet.value[node, column])
        for node in range(first, end):
            total += 1 / (1 + ((best - sheet.value[node, column]) / scale) ** 2)
        for node in range(first, end):
            weight = 1 / (1 + ((best - sheet.value[node, column]) / scale) ** 2)
            sheet.flow[node, column] += sheet.leak[column] * weight / total
