"""Picking one step from each of many ladders, for the least total cost within a budget of bytes.

Taking the steps that gain most for each byte is all but optimal while every step is small beside the budget. Where
some are not, it can leave much unspent, and a search over the largest ladders follows.
"""

import heapq
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

SEARCHED_LADDERS = 64
SEARCHED_SIZES = 4096
MOST_COST_OF_FILLING = 2.0  # how much costlier a choice may be for reaching `wanted`


class Step(NamedTuple):
    nbytes: int
    cost: float


Ladder = Sequence[Step]  # each step is larger than the one before, and costs less


def worthwhile(steps: Sequence[Step]) -> list[int]:
    """The positions of those that make a ladder, in its order."""
    kept: list[int] = []
    for position in sorted(range(len(steps)), key=steps.__getitem__):
        if not kept or steps[position].cost < steps[kept[-1]].cost:
            kept.append(position)
    return kept


def total(ladders: Sequence[Ladder], picks: Sequence[int]) -> Step:
    steps = [ladder[pick] for ladder, pick in zip(ladders, picks, strict=True)]
    return Step(sum(step.nbytes for step in steps), sum(step.cost for step in steps))


def _climbed(ladders: Sequence[Ladder], start: Sequence[int], budget: int) -> tuple[list[int], float]:
    """The picks when no further step fits, and the gain for each byte of the first step that did not."""
    picks, price = list(start), 0.0
    spare = budget - total(ladders, picks).nbytes
    offers: list[tuple[float, int, int]] = []

    def offer(index: int, most_bytes: int) -> None:
        here = ladders[index][picks[index]]
        moves = [
            ((step.cost - here.cost) / (step.nbytes - here.nbytes), index, pick)
            for pick, step in enumerate(ladders[index])
            if 0 < step.nbytes - here.nbytes <= most_bytes
        ]
        if moves:
            heapq.heappush(offers, min(moves))

    for index in range(len(ladders)):
        offer(index, budget)
    while offers:
        slope, index, pick = heapq.heappop(offers)
        growth = ladders[index][pick].nbytes - ladders[index][picks[index]].nbytes
        if growth <= spare:
            picks[index], spare = pick, spare - growth
            offer(index, budget)
        else:
            price = price or -slope
            offer(index, spare)
    return picks, price


def _searched(ladders: Sequence[Ladder], start: list[int], budget: int, wanted: int, price: float) -> list[list[int]]:
    """The cheapest picks, and the cheapest that reach `wanted`, with only the largest ladders free to move.

    A dynamic programme, which keeps one of all the partial choices that have about the same size.
    """
    by_span = sorted(range(len(ladders)), key=lambda index: ladders[index][0].nbytes - ladders[index][-1].nbytes)
    free = by_span[:SEARCHED_LADDERS]
    lowest = list(start)
    for index in free:
        lowest[index] = 0
    sizes, costs = np.array([total(ladders, lowest).nbytes]), np.zeros(1)
    grain = 1 + (budget - sizes[0]) // SEARCHED_SIZES
    survivors = []
    for index in free:
        ladder = ladders[index]
        sizes = np.add.outer(sizes, [step.nbytes - ladder[0].nbytes for step in ladder]).reshape(-1)
        costs = np.add.outer(costs, [step.cost for step in ladder]).reshape(-1)
        order = np.lexsort((costs + price * sizes, sizes // grain))
        order = order[sizes[order] <= budget]
        kept = order[np.unique(sizes[order] // grain, return_index=True)[1]]
        sizes, costs = sizes[kept], costs[kept]
        survivors.append(kept)

    def traced(state: int) -> list[int]:
        picks = list(start)
        for index, kept in zip(reversed(free), reversed(survivors), strict=True):
            state, picks[index] = divmod(int(kept[state]), len(ladders[index]))
        return picks

    return [traced(int(each.argmin())) for each in (costs, np.where(sizes >= wanted, costs, np.inf))]


def best_picks(ladders: Sequence[Ladder], budget: int, wanted: int) -> list[int]:
    """A position on each ladder. They take at most `budget` bytes, and if that can sensibly be had, at least `wanted`.

    If even the lowest steps take more, those are given.
    """
    picks, price = _climbed(ladders, [0] * len(ladders), budget)
    is_at_top = all(pick == len(ladder) - 1 for ladder, pick in zip(ladders, picks, strict=True))
    if is_at_top or total(ladders, picks).nbytes > budget:
        return picks
    if total(ladders, picks).nbytes >= wanted and len(ladders) > SEARCHED_LADDERS:
        return picks
    others = (_climbed(ladders, found, budget)[0] for found in _searched(ladders, picks, budget, wanted, price))
    cheapest_first = sorted([picks, *others], key=lambda each: total(ladders, each).cost)
    most_cost = MOST_COST_OF_FILLING * total(ladders, cheapest_first[0]).cost
    for each in cheapest_first:
        nbytes, cost = total(ladders, each)
        if nbytes >= wanted and cost <= most_cost:
            return each
    return cheapest_first[0]
