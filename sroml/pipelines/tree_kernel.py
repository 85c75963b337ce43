"""The compiled loop behind frozen trees.

Each split is taken for all firms at once, without a branch, so the loops are vectorised.
"""

import numpy as np

from sroml.core.compiling import compiled

Array = np.ndarray
LEAF = -1


@compiled(nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})
def tree_forward(
    states: Array, ranks: Array, nodes: Array, numbers: Array, base: Array, slots: Array, out: Array
) -> None:
    """Add the trees to `base` for each state (batch, 1 + k), whose first entry is 1.

    A split is (characteristic, variable, left slot, right slot, own slot) in `nodes` and (threshold, left
    value, right value) in `numbers`. Children come before parents and leave their values in a slot, unless
    they are a `LEAF`. A root has no slot, and adds to the forecast.
    """
    firms = len(base)
    for row in range(len(states)):
        total = out[row]
        for firm in range(firms):
            total[firm] = base[firm]
        for node in range(len(nodes)):
            rank, scale = ranks[nodes[node, 0]], states[row, nodes[node, 1]]
            threshold, low, high = numbers[node, 0], numbers[node, 1], numbers[node, 2]
            left, right, own = nodes[node, 2], nodes[node, 3], nodes[node, 4]
            result = slots[max(own, 0)]
            if left == LEAF and right == LEAF:
                for firm in range(firms):
                    result[firm] = low if rank[firm] * scale <= threshold else high
            elif left == LEAF:
                highs = slots[right]
                for firm in range(firms):
                    other = highs[firm]
                    result[firm] = low if rank[firm] * scale <= threshold else other
            elif right == LEAF:
                lows = slots[left]
                for firm in range(firms):
                    other = lows[firm]
                    result[firm] = other if rank[firm] * scale <= threshold else high
            else:
                lows, highs = slots[left], slots[right]
                for firm in range(firms):
                    one, other = lows[firm], highs[firm]
                    result[firm] = one if rank[firm] * scale <= threshold else other
            if own == LEAF:
                for firm in range(firms):
                    total[firm] += result[firm]
