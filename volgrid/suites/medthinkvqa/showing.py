"""A case's request, with its ablations."""

import hashlib
import io
import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

import msgspec
import polars as pl

from volgrid.asking import Picture, Prompt
from volgrid.asking.turns import Evidence, Inquiry, Turn, lettered
from volgrid.errors import InputError
from volgrid.suites.medthinkvqa import cases
from volgrid.suites.medthinkvqa.overlap import image_label

_SHARES = {"no-images": 0, "options-only": 0} | {f"images-{share}": share for share in (20, 40, 60, 80)}
ABLATIONS = (*_SHARES, "caption-hints", "summary-hint", *cases.OWN_HINTS, "with-discussion")


class MedThinkVqaItem(msgspec.Struct, frozen=True):
    """The two hints are the experts' hidden texts. They are filled only under the ablations that name them."""

    item_id: str
    history: str
    options: list[str]
    images: list[Any]
    caption_hints: list[str] = []
    summary_hint: str = ""


def shown_rows(inquiry: Inquiry) -> pl.DataFrame:
    """An image is a path, or the bytes that a Parquet file holds."""
    if len(shares := sorted(inquiry.ablations & set(_SHARES))) > 1:
        raise InputError(f"The ablations {' and '.join(shares)} each set the share of images. Give one.")
    table = cases.open_table(inquiry.items)
    slots = [
        zip(
            cases.embedded(table, slot),
            table.text(f"{slot}_path", optional=True),
            table.text(f"{slot}_caption", optional=True),
            strict=True,
        )
        for slot in cases.image_slots(table)
    ]
    images = [
        [data or path for data, path, caption in row if data or path or caption] for row in zip(*slots, strict=True)
    ] or [[]] * len(table)
    rows = pl.DataFrame({"item_id": table.ids("item_id"), "options": cases.options_of(table)}).with_columns(
        history=table.text("clinical_history", optional=True).fill_null(""), images=pl.Series(images, dtype=pl.Object)
    )
    if "caption-hints" in inquiry.ablations:
        rows = rows.with_columns(caption_hints=cases.per_image(table, "caption"))
    if "summary-hint" in inquiry.ablations:
        rows = rows.with_columns(summary_hint=table.text("imaging_findings"))
    return rows


def shown_images(item_id: str, count: int, percent: int) -> list[int]:
    """The share, rounded up, in the case's order. It is drawn by the case's title, and holds every smaller share."""
    drawn = sorted(range(count), key=lambda at: hashlib.sha256(f"{item_id}/{at}".encode()).digest())
    return sorted(drawn[: math.ceil(count * percent / 100)])


def turn(case: MedThinkVqaItem, inquiry: Inquiry, written: Mapping[str, str] = {}) -> Turn:
    """The question, once the model has `written` its own hints. It writes those from all the images and no options."""
    say, history = inquiry.wording, ("options-only" not in inquiry.ablations and case.history) or "not given"
    if due := [kind for step, kind in cases.OWN_HINTS.items() if step in inquiry.ablations and kind not in written]:
        evidence = [_evidence(image, at, inquiry) for at, image in enumerate(case.images)]
        return Turn(
            _prompt(say(f"write_{due[0]}", history=history), evidence),
            evidence,
            f"own-{due[0]}",
            then=lambda reply: turn(case, inquiry, {**written, due[0]: reply}),
        )
    percent = min((_SHARES.get(name, 100) for name in inquiry.ablations), default=100)
    evidence = [_evidence(case.images[at], at, inquiry) for at in shown_images(case.item_id, len(case.images), percent)]
    captions = "\n".join(f"{number}. {text}" for number, text in enumerate(case.caption_hints, start=1))
    hints = [
        captions and say("captions", captions=captions),
        case.summary_hint and say("summary", summary=case.summary_hint),
        *(text and say(f"own_{kind}", **{kind: text}) for kind, text in written.items()),
    ]
    text = say(
        "question",
        history=history,
        hints="".join(f"\n{hint}\n" for hint in hints if hint),
        options=lettered(case.options),
        more=f"\n{say('discussion')}" if "with-discussion" in inquiry.ablations else "",
    )
    return Turn(_prompt(text, evidence), evidence, counts=Counter(empty_hints=[*written.values()].count("")))


def _prompt(text: str, evidence: list[Evidence]) -> Prompt:
    return Prompt("", (text, *(one.pictures[0] for one in evidence)))


def _evidence(image: str | bytes | None, position: int, inquiry: Inquiry) -> Evidence:
    if image is None:
        raise InputError(f"Its image {position + 1} has a caption and no path. Add the path.")
    if isinstance(image, bytes):
        return Evidence([Picture.read(io.BytesIO(image))], image_label(position))
    return inquiry.image(image, image_label(position))
