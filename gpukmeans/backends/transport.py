"""`Backend.balance` in plain Python, which the tuned backends compile as it is.

It is a transportation problem with few sinks, solved by successive shortest paths (Ahuja, Magnanti
and Orlin, "Network flows", 1993, section 9.7) on a graph whose nodes are the clusters. The edge
from one to another is a heap of the rows that could move that way, the cheapest on top. One more
node, the *hub*, hands out the room that the limits leave.

Each row is always where its cost plus the cluster's price is least. A price is above the hub's only
for a cluster with the most room allowed, and below it only for one with the least.
"""

from heapq import heappop, heappush

import numpy as np
from numpy import ndarray


def balance(
    candidates: ndarray, costs: ndarray, others: ndarray, prices: ndarray, least: int, most: int
) -> ndarray:
    (n, m), k, candidates = candidates.shape, len(others), candidates.astype(np.int64)
    hub, labels, counts = k, np.empty(n, np.int32), others.copy()
    # Pairing heaps of moves, and each node's linked list of edges. Move 0 and edge 0 mean none.
    extra, choice, child, sibling = [np.inf], [0], [0], [0]
    top, targets, next_edge, edge_of = [0], [0], [0], {-1: 0}
    first_edge = np.zeros(k + 1, np.int64)

    def meld(one: int, other: int) -> int:
        winner, loser = (other, one) if extra[other] < extra[one] else (one, other)
        if loser:
            sibling[loser], child[winner] = child[winner], loser
        return winner

    def pop(edge: int) -> None:
        waiting, paired = child[top[edge]], 0
        while waiting:
            one, other = waiting, sibling[waiting]
            waiting = sibling[other]
            pair = meld(one, other)
            sibling[pair], paired = paired, pair
        top[edge] = 0
        while paired:
            pair, paired = paired, sibling[paired]
            top[edge] = meld(top[edge], pair)

    def cheapest(node: int, edge: int) -> float:
        while top[edge] and labels[choice[top[edge]] // m] != node:
            pop(edge)  # that row has left
        return extra[top[edge]]

    def place(row: int, slot: int) -> None:
        labels[row] = home = candidates[row, slot]
        for other in range(m):
            target = candidates[row, other]
            if target != home:
                edge = edge_of.setdefault(home * k + target, len(top))
                if edge == len(top):
                    top.append(0)
                    targets.append(target)
                    next_edge.append(first_edge[home])
                    first_edge[home] = edge
                extra.append(costs[row, other] - costs[row, slot])
                choice.append(row * m + other)
                child.append(0)
                sibling.append(0)
                top[edge] = meld(top[edge], len(extra) - 1)

    for row in range(n):
        best = 0
        for slot in range(1, m):
            offer = costs[row, slot] + prices[candidates[row, slot]]
            if offer < costs[row, best] + prices[candidates[row, best]]:
                best = slot
        place(row, best)
        counts[labels[row]] += 1

    price, room, excess = np.zeros(k + 1), np.zeros(k, np.int64), np.zeros(k + 1, np.int64)
    for node in range(k):
        price[node] = prices[node]
        room[node] = most if price[node] > 0 else min(max(counts[node], least), most)
        room[node] = least if price[node] < 0 else room[node]
        excess[node] = counts[node] - room[node]
        excess[hub] -= excess[node]

    reach, parent, via = (
        np.full(k + 1, np.inf),
        np.zeros(k + 1, np.int64),
        np.zeros(k + 1, np.int64),
    )
    queue, seen = [(0.0, 0, 0)], [0]

    def relax(node: int, target: int, edge: int, cost: float) -> None:
        offer = reach[node] + max(cost + (price[target] - price[node]), 0.0)
        if offer < reach[target]:
            seen.append(target)
            reach[target], parent[target], via[target] = offer, node, edge
            heappush(queue, (offer, int(excess[target] >= 0), target))

    for source in range(k + 1):
        while excess[source] > 0:
            queue.clear()
            seen.clear()
            queue.append((0.0, 0, source))
            seen.append(source)
            reach[source] = 0.0
            while True:  # Dijkstra's search, for the nearest node that lacks a row
                length, _, node = heappop(queue)
                if length > reach[node]:
                    continue
                if excess[node] < 0:
                    break
                if node == hub:
                    for target in range(k):
                        if room[target] > least:
                            relax(hub, target, -1, 0.0)
                elif room[node] < most:
                    relax(node, hub, -1, 0.0)
                edge = first_edge[node]
                while edge:
                    if reach[targets[edge]] > length:
                        relax(node, targets[edge], edge, cheapest(node, edge))
                    edge = next_edge[edge]
            for met in seen:
                price[met] += max(length - reach[met], 0.0)
                reach[met] = np.inf
            excess[source] -= 1
            excess[node] += 1
            while node != source:
                if node == hub:
                    room[parent[node]] += 1
                elif parent[node] == hub:
                    room[node] -= 1
                else:
                    chosen = choice[top[via[node]]]
                    place(chosen // m, chosen % m)
                node = parent[node]
    for node in range(k):
        rise = price[node] - price[hub]  # rounding may have given it the wrong sign
        prices[node] = rise if room[node] == (most if rise > 0 else least) else 0.0
    return labels
