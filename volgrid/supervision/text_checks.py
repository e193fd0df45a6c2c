"""One question's words against the annotations of what it shows."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from volgrid.answers.closed import read_count, read_letters, read_yes_no
from volgrid.asking.questions.records import LETTERS
from volgrid.supervision.cases import SIDES, ShownFindings
from volgrid.supervision.claims import ClaimReader, TextClaim
from volgrid.supervision.entries import QuestionEntry
from volgrid.supervision.names import is_within, name_of, says_normal, words

_ANY_FINDING = re.compile(
    r"\b(?:any|an?) (?:abnormal\w*|patholog\w*|findings?|lesions?)(?: findings?)?"
    r"(?:\?| (?:visible|present|seen|shown|in|on)\b)|\b(?:scan|image|slice|volume|mri) (normal)\?",
    re.IGNORECASE,
)
_COUNTED = re.compile(r"(separate)|(kinds|types|categories)|many (frames|slices)|many (?:bounding )?(boxes)", re.I)


class ClaimCheck(NamedTuple):
    """`fault` is empty where the claim holds, and None where the annotations cannot tell."""

    kind: str
    fault: str | None = ""
    shift: int = 0
    """How many frames on a misplaced box fits."""


def word_checks(entry: QuestionEntry, case: ShownFindings, reader: ClaimReader) -> Iterator[ClaimCheck]:
    record, subject = entry.record, reader.subject(entry.stem)
    for label in (record.ground_truth and record.ground_truth.labels) or ():
        yield _present(name_of(label), case, "ground_truth")
    is_choice = (record.type or "").endswith("choice") or bool(record.choices)
    if is_choice:
        yield from _choice(entry, case, subject, reader)
    elif record.task == "counting":
        yield _count(read_count(entry.answer), entry.stem, _about(subject, case))
    elif record.type == "closed_ended" or record.task == "detection":
        yield _yes_no(entry, case, subject)
    elif record.task != "localization" and says_normal(entry.answer) and not reader.asserted(entry.answer):
        yield _clear(case, entry.answer)
    for text in (entry.reasoning, "" if is_choice else entry.answer):
        for claim in reader.asserted(text):
            if claim.about_a_finding or (claim.text == text.strip() and subject.about_a_finding):
                yield from _sentence(claim, subject, case, is_image=record.slice_num is not None)


def _sentence(claim: TextClaim, subject: TextClaim, case: ShownFindings, *, is_image: bool) -> Iterator[ClaimCheck]:
    labels = [_present(name, case, f'"{claim.text:.120}"') for name in claim.names]
    yield from labels
    named = _named(claim.names or ([] if claim.about_a_finding else subject.names), case)
    if any(check.fault for check in labels) or (claim.names and not len(named.boxes)):
        return
    if claim.spans and not is_image:
        marked = np.unique(named.boxes.frame).tolist()
        if stray := sorted({end for span in claim.spans for end in span}.difference(marked)):
            yield ClaimCheck("frame", f'"{claim.text:.120}" names frame {stray[0]}, but the boxes are on {marked}.')
            return
        yield ClaimCheck("frame")
        named = _on_frames(claim, named)
    yield from _sides(claim, named)
    if claim.number is not None and not (claim.patient_sides or claim.image_sides):
        yield _count(claim.number, "", named)


def _sides(claim: TextClaim, case: ShownFindings, *, only: bool = False) -> Iterator[ClaimCheck]:
    """A side holds if a box reaches into it and, with `only`, none lies wholly on a side that is not named."""
    middle, corners = case.view.size[0] / 2, case.boxes.corners
    in_image = np.stack([corners[:, 0] < middle, corners[:, 2] > middle], axis=1)
    for whose, said, reach in (
        ("patient's", claim.patient_sides, case.reach),
        ("image's", claim.image_sides, in_image),
    ):
        if said and (reach is None or not len(reach)):
            yield ClaimCheck("side", None)
        elif said and reach is not None:
            named = np.isin(SIDES, list(said))
            holds = reach[:, named].any(axis=0).all() and (not only or reach[:, named].any(axis=1).all())
            found = " and ".join(np.array(SIDES)[reach.any(axis=0)])
            yield ClaimCheck("side", "" if holds else f'"{claim.text:.120}", but the boxes are on the {whose} {found}.')


def _choice(entry: QuestionEntry, case: ShownFindings, subject: TextClaim, reader: ClaimReader) -> Iterator[ClaimCheck]:
    options = dict(zip(LETTERS, entry.options, strict=False))
    if not (chosen := read_letters(entry.answer, "".join(options), list(options.values()))):
        yield ClaimCheck("label", f"The answer {entry.answer!r:.120} is not one of the options.")
        return
    for letter, option in options.items():
        claim = reader.subject(option)
        if letter not in chosen:
            if "multi" in (entry.record.type or "") and words(option) in map(words, _shown(case)):
                yield ClaimCheck("label", f"Option {letter}, {option}, is annotated but is not in the answer.")
        elif claim.names and (not says_normal(option) or words(option) == words(claim.names[0])):
            yield from (_present(name, case, f"Option {letter}") for name in claim.names)
            yield from _sides(claim, _named(claim.names, case))
        elif claim.patient_sides or claim.image_sides:
            yield from _sides(claim, _about(subject, case), only=True)
        elif entry.record.task == "counting":
            yield _count(read_count(option), entry.stem, _about(subject, case))
        else:
            yield _clear(case, option) if says_normal(option) else ClaimCheck("label", None)


def _yes_no(entry: QuestionEntry, case: ShownFindings, subject: TextClaim) -> ClaimCheck:
    said, general = read_yes_no(entry.answer), _ANY_FINDING.search(entry.stem)
    if general and all(is_within(name, [general[0]]) for name in subject.names):
        subject = subject._replace(names=[])
    elif len(subject.names) != 1:
        return ClaimCheck("label", None)
    sided = subject.patient_sides or subject.image_sides
    about = _about(subject, case)
    unplaced = [name for name in case.unplaced if not subject.names or is_within(subject.names[0], [name])]
    placed = sided or subject.spans or entry.record.slice_num is not None
    found = bool(len(about.boxes))
    if found and sided:
        sides = list(_sides(subject, about))
        if sides[0].fault is None:
            return sides[0]
        found = not any(check.fault for check in sides)
    if said is None or (unplaced and placed and not found):
        return ClaimCheck("label", None)
    right = (found or bool(unplaced)) != bool(general and general[1])
    fault = f"The answer is {'yes' if said else 'no'}, but the annotations say otherwise: {_listing(case)}."
    return ClaimCheck("side" if sided else "label", "" if said == right else fault)


def _count(said: int | None, question: str, case: ShownFindings) -> ClaimCheck:
    """Where the wording does not say what is counted, lesions, kinds and boxes will each do."""
    counts = {
        "lesions": case.lesion_count,
        "kinds of finding": len(_shown(case)) if case.boxes.frame.any() or len(case.view) > 1 else len(case.box_names),
        "frames": len(np.unique(case.boxes.frame)),
        "boxes": len(case.boxes),
    }
    meant = _COUNTED.search(question)
    units = [list(counts)[(meant.lastindex or 1) - 1]] if meant else ["lesions", "kinds of finding", "boxes"]
    if said in [counts[unit] for unit in units]:
        return ClaimCheck("count")
    if said is None or (case.unplaced and units != ["kinds of finding"]):
        return ClaimCheck("count", None)
    return ClaimCheck(
        "count", f"It says {said}, but there are {', '.join(f'{counts[unit]} {unit}' for unit in units)}."
    )


def _present(name: str, case: ShownFindings, where: str) -> ClaimCheck:
    holds = is_within(name, [*_shown(case), *filter(says_normal, case.scan_names)])
    return ClaimCheck("label", "" if holds else f"{where} names {name}, but the annotations have {_listing(case)}.")


def _clear(case: ShownFindings, text: str) -> ClaimCheck:
    if case.unplaced and len(case.view) == 1 and not len(case.boxes):
        return ClaimCheck("label", None)
    return ClaimCheck("label", f'It says "{text:.120}", but there is {_listing(case)}.' if _shown(case) else "")


def _about(claim: TextClaim, case: ShownFindings) -> ShownFindings:
    return _on_frames(claim, _named(claim.names, case))


def _named(names: list[str], case: ShownFindings) -> ShownFindings:
    """A name stands for its own label if the case has it, and otherwise for those that it is part of."""
    meant = set()
    for name in names:
        wider = [label for label in case.box_names if is_within(name, [label])]
        meant.update([label for label in wider if words(label) == words(name)] or wider)
    return case.where(np.array([label in meant for label in np.asarray(case.boxes.label)], bool)) if names else case


def _on_frames(claim: TextClaim, case: ShownFindings) -> ShownFindings:
    if not (claim.spans and case.boxes.frame.any()):
        return case
    first, last = np.array(claim.spans).T[..., None]
    return case.where(((first <= case.boxes.frame) & (case.boxes.frame <= last)).any(axis=0))


def _shown(case: ShownFindings) -> list[str]:
    return [*case.box_names, *case.unplaced]


def _listing(case: ShownFindings) -> str:
    return "; ".join(_shown(case)) or "no finding here"
