"""Which of a run's items get their pictures in a report.

Items are ranked by V-Score, and those of a box set by V-F1. Without that, they are ranked by whether they are correct
or passed, or else by A-Score or AR-Score. In a run with boxes, the worst and best examples are chosen among the items
with boxes, and each of the worst says why it was chosen. The random examples are the same each time.
"""

from enum import StrEnum

import numpy as np

from volgrid.report.runs.items import RunItems

_DRAWN_LABELS = 24


class ExampleKind(StrEnum):
    WORST = "worst"
    WORST_OF_LABEL = "label's worst"
    BEST = "best"
    RANDOM = "random"


def choose_examples(items: RunItems, count: int) -> dict[int, ExampleKind]:
    """By row. The kinds take turns, so any first few are a mix.

    In a run with boxes, worst and best are among the items that are about boxes. In a run of masks, the worst case of
    each of the worst labels is an example.
    """
    rng = np.random.default_rng(0)
    ranked = _worst_first(items, rng)
    lower = _lower_half_length(items, ranked)
    worst = ranked[:lower][:count]
    best = ranked[lower:][::-1][:count]
    label_count = max(count, _DRAWN_LABELS) if count else 0
    of_labels = [row for row in items.worst_by_label()[:label_count] if row not in worst and row not in best]
    others = np.delete(np.arange(len(items)), np.array(worst + of_labels + best, int))
    random = rng.permutation(others)[:count].tolist()
    kinds = {
        ExampleKind.WORST: worst,
        ExampleKind.WORST_OF_LABEL: of_labels,
        ExampleKind.BEST: best,
        ExampleKind.RANDOM: random,
    }
    examples = {}
    for turn in range(max(map(len, kinds.values()))):
        for kind, rows in kinds.items():
            if turn < len(rows):
                examples[rows[turn]] = kind
    return examples


def _worst_first(items: RunItems, rng: np.random.Generator) -> list[int]:
    """Of two equal scores, the one with more boxes is the worse. Other ties are in random order."""
    rows = rng.permutation(items.is_ranked().arg_true().to_numpy())
    order = np.lexsort((-items.box_counts[rows], items.merit[rows]))
    return rows[order].tolist()


def _lower_half_length(items: RunItems, ranked: list[int]) -> int:
    """How many of the ranked rows may be called worst. The others may be called best."""
    if not ranked:
        return 0
    merits = items.merit[ranked]
    if not merits[0] < merits[-1]:  # all have one score
        return 0 if _is_perfect(items, ranked[0]) else len(ranked)
    # Neither half takes an item that has the other's extreme score.
    with_lowest = int((merits == merits[0]).sum())
    with_highest = int((merits == merits[-1]).sum())
    half = (len(ranked) + 1) // 2
    return min(max(half, with_lowest), len(ranked) - with_highest)


def _is_perfect(items: RunItems, row: int) -> bool:
    score = items.labels[items.scored_by[row]]
    perfect = 0 if score.lower_is_better else 1
    return bool(items.score[row] == perfect)
