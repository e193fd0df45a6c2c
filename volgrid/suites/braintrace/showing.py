"""An item's requests.

A study's centre series is searched first, then the others in the order of their file names. With `--images`, the
benchmark's own image folders are used, and `tri_plane_structure_centric` works only that way. A request holds at most
`--max-images` (16), chosen by the benchmark's rules. With a volume preset, a prompt has an array for each visit and
sequence, in that order. With "native" it has the benchmark's own (modality, timepoint, …) array.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from volgrid.asking import Prompt
from volgrid.asking.prompt import Part
from volgrid.asking.protocols import CORRECTED
from volgrid.asking.turns import Inquiry, Turn, lettered
from volgrid.errors import InputError
from volgrid.suites.braintrace.packing import packed_step, thinned
from volgrid.suites.braintrace.shots import STACK_RULE, Shot, find_shots
from volgrid.suites.braintrace.visible import BrainTraceItem, ChainStep

_MOST_IMAGES = 16


def turns(item: BrainTraceItem, inquiry: Inquiry) -> Iterator[Turn]:
    """A chain's step is a request of its own, with only its timepoints and no earlier answer."""
    counts, most, corrected = Counter[str](), inquiry.max_images or _MOST_IMAGES, inquiry.protocol == CORRECTED
    everything = [] if "no-images" in inquiry.ablations else find_shots(item, inquiry, counts)
    if "t2-only" in inquiry.ablations:
        everything = [shot for shot in everything if shot.modality == "t2w"]
    steps: Sequence[ChainStep | None] = item.chain_steps
    for step in steps or [None]:
        visits = _visits(item, step)
        shots = [shot for shot in everything if shot.visit in visits]
        if "latest-visit" in inquiry.ablations:
            latest = max((shot.visit for shot in shots), default=visits[-1])
            shots, visits = [shot for shot in shots if shot.visit == latest], [latest]
        if corrected:
            shots.sort(key=lambda shot: visits.index(shot.visit))
        elif step or item.slice_selection_rule.startswith(STACK_RULE):
            shots.sort(key=lambda shot: shot.name)
        kept = packed_step(shots, item.chain_anchor_tp_indices, most) if step else thinned(shots, most)
        counts["images_left_out_by_the_cap"] += len(shots) - len(kept)
        counts["requests_without_images"] += not kept and "no-images" not in inquiry.ablations
        yield _turn(item, step, visits, kept, inquiry, counts)
        counts = Counter()


def volume_turns(item: BrainTraceItem, inquiry: Inquiry) -> Iterator[Turn]:
    """The same requests with arrays in place of pictures, each after a line that names it."""
    from volgrid.suites.braintrace.volumes import volume_evidence

    steps: Sequence[ChainStep | None] = item.chain_steps
    for step in steps or [None]:
        counts, visits = Counter[str](), _visits(item, step)[-1 if "latest-visit" in inquiry.ablations else 0 :]
        evidence = [] if "no-images" in inquiry.ablations else volume_evidence(item, visits, inquiry, counts)
        parts: list[Part] = [_question(item, step, visits, inquiry)]
        for one in evidence:
            parts += [inquiry.wording("visit", visit=one.label)] if one.key else []
            parts += [one.array] if one.array else []
        prompt = Prompt(inquiry.wording("system"), tuple(parts))
        yield Turn(prompt, evidence, step.step_id if step else None, counts=counts)


def _visits(item: BrainTraceItem, step: ChainStep | None) -> list[int]:
    """The positions of the timepoints to show, in time order."""
    labels, days = item.visits, item.shown_relative_days_from_first_tp
    used = step.timepoints_used if step and step.timepoints_used else labels
    if unknown := [one for one in used if one not in labels and one not in range(len(labels))]:
        raise InputError(f"A step uses the timepoint {unknown[0]!r}, and the item has {', '.join(labels)}. Correct it.")
    visits = sorted({labels.index(one) if isinstance(one, str) else one for one in used})
    return sorted(visits, key=lambda at: days[at] or 0) if len(days) == len(labels) and None not in days else visits


def _question(item: BrainTraceItem, step: ChainStep | None, visits: list[int], inquiry: Inquiry) -> str:
    days = item.shown_relative_days_from_first_tp
    details = {
        "Timepoints": ", ".join(item.visits[at] for at in visits) if item.shown_tp_labels else "",
        "Number of timepoints": str(len(visits)) if item.shown_tp_labels else "",
        "Days from the first timepoint": ", ".join(
            f"{days[at]:g}" if days[at] is not None else "unknown" for at in visits if at < len(days)
        ),
    }
    closed = bool(item.options) and not step
    return inquiry.wording(
        "closed" if closed else "open",
        details="\n".join(f"{name}: {value}" for name, value in details.items() if value),
        question=(step or item).question,
        options=lettered(item.options),
    )


def _turn(
    item: BrainTraceItem,
    step: ChainStep | None,
    visits: list[int],
    shots: Sequence[Shot],
    inquiry: Inquiry,
    counts: Counter[str],
) -> Turn:
    evidence = [shot.draw() for shot in shots]
    parts: list[Part] = [_question(item, step, visits, inquiry)]
    for visit, group in groupby(zip(shots, evidence, strict=True), key=lambda pair: pair[0].visit):
        parts += [inquiry.wording("visit", visit=item.visits[visit])] if inquiry.protocol == CORRECTED else []
        parts += [drawn.pictures[0] for _, drawn in group]
    return Turn(
        Prompt(inquiry.wording("system"), tuple(parts)), evidence, step.step_id if step else None, counts=counts
    )
