"""The best pairing of rows with columns, where each row has only a few candidates.

This is Jonker and Volgenant's method. All free rows bid for columns at once, which settles nearly
all of them; each of the rest takes a shortest augmenting path. The sets shrink at every round, so
this runs on the host, where the work shrinks with them.
"""

import heapq

import numpy as np
from jaxtyping import ArrayLike, Float, Int

FREE, UNPAIRED = -2, -1
MOST_ROUNDS = 2000


def assign(
    candidates: Int[ArrayLike, "rows count"],
    cost: Float[ArrayLike, "rows count"],
    unpaired: Float[ArrayLike, "*#rows"],
) -> Int[np.ndarray, " rows"]:
    """Each row's column, or -1, such that the total cost is least and no column is used twice.

    Args:
        candidates: The columns that each row may take; -1 fills unused places.
        cost: Of each candidate. It may be negative, and an infinite one rules the pair out.
        unpaired: What it costs to leave a row without a column.
    """
    candidates = np.asarray(candidates)
    gain = np.asarray(unpaired, float)[..., None] - np.asarray(cost, float)
    gain = np.where((candidates >= 0) & (gain > 0), gain, -np.inf)
    columns = int(candidates.max(initial=0)) + 1
    price, owner = np.zeros(columns), np.full(columns, -1)
    choice = np.full(len(candidates), FREE if candidates.size else UNPAIRED)
    _bid(candidates, gain, price, owner, choice)
    for row in np.flatnonzero(choice == FREE).tolist():
        _augment(row, candidates, gain, price, owner, choice)
    return choice


def _bid(
    candidates: np.ndarray,
    gain: np.ndarray,
    price: np.ndarray,
    owner: np.ndarray,
    choice: np.ndarray,
) -> None:
    """A bid raises a price until the row's next best is as good, so every pair stays optimal."""
    rows = np.flatnonzero(choice == FREE)
    for _ in range(MOST_ROUNDS):
        if len(rows) < 4:
            return
        columns, each = candidates[rows], np.arange(len(rows))
        profit = gain[rows] - price[columns]
        place = profit.argmax(axis=1)
        best, column = profit[each, place], columns[each, place]
        profit[each, place] = 0
        bid = best - profit[each, profit.argmax(axis=1)]
        choice[rows[best <= 0]] = UNPAIRED
        # A tie cannot displace an owner, and is left to the augmenting paths.
        bidders = np.flatnonzero((best > 0) & ((bid > 0) | (owner[column] < 0)))
        bidders = bidders[np.argsort(-bid[bidders])]
        sold, first = np.unique(column[bidders], return_index=True)
        winners, displaced = bidders[first], owner[sold][owner[sold] >= 0]
        choice[displaced] = FREE
        choice[rows[winners]], owner[sold] = sold, rows[winners]
        price[sold] += bid[winners]
        rows = np.concatenate([rows[np.delete(bidders, first)], displaced])


def _augment(
    start: int,
    candidates: np.ndarray,
    gain: np.ndarray,
    price: np.ndarray,
    owner: np.ndarray,
    choice: np.ndarray,
) -> None:
    """Dijkstra's search for the cheapest chain of moves that makes room for one more row."""
    settled: dict[int, tuple[float, int]] = {}
    queue: list[tuple[float, bool, int, int]] = []
    row, base, cheapest_exit = start, 0.0, np.inf
    while True:
        options = candidates[row].tolist()
        profits = (gain[row] - price[candidates[row]]).tolist()
        if row != start:
            base += max(p for c, p in zip(options, profits, strict=True) if c == choice[row])
        for column, profit in zip([*options, UNPAIRED], [*profits, 0.0], strict=True):
            if base - profit < cheapest_exit and column not in settled:
                is_taken = column != UNPAIRED and bool(owner[column] >= 0)
                cheapest_exit = cheapest_exit if is_taken else base - profit
                heapq.heappush(queue, (base - profit, is_taken, column, row))
        while (nearest := heapq.heappop(queue))[2] in settled:
            pass
        base, is_taken, column, row = nearest
        if not is_taken:
            break
        settled[column], row = (base, row), int(owner[column])
    for passed, (distance, _) in settled.items():
        price[passed] += base - distance
    while True:
        column, choice[row] = int(choice[row]), column
        if choice[row] != UNPAIRED:
            owner[choice[row]] = row
        if row == start:
            return
        row = settled[column][1]
