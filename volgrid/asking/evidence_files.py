"""Writes what a model would be sent as files, for `volgrid evidence`."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from volgrid.asking.prompt import Array, Picture, Prompt
from volgrid.asking.turns import Inquiry, Turn
from volgrid.failures import Failures
from volgrid.outputs import Draft, replacing_files
from volgrid.progress import Advance


def export_all(
    export: Callable[[Any, Inquiry, Path], Counter[str]],
    inquiry: Inquiry,
    items: Sequence[Any],
    out: Path,
    advance: Advance,
) -> tuple[Counter[str], list[str]]:
    """Calls a suite's `export` for each item. Gives the counts of what was written, and the items that failed."""
    counts = Counter[str]()
    failures = Failures()
    for done, item in enumerate(items, start=1):
        with failures.case(item.item_id):
            counts.update(export(item, inquiry, out))
        advance(done, len(items))
    return counts, failures.messages


def export_turns(item_id: str, turns: Iterable[Turn], out: Path, *, force: bool = False) -> Counter[str]:
    """A folder for each turn: its pictures in order, and `prompt.txt`, which names them where they stand."""
    from volgrid.ingest.plan import key_part

    counts = Counter[str]()
    for turn in _with_followers(turns):
        folder = out / key_part(item_id)
        if turn.step_id:
            folder /= key_part(turn.step_id)
        with replacing_files(folder, "evidence", force=force) as draft:
            counts.update(turn.counts + _write_prompt(turn.prompt, draft))
    return counts


def _write_prompt(prompt: Prompt, draft: Draft) -> Counter[str]:
    lines = ["[system]", prompt.system, "[user]"]
    counts = Counter(prompts=1)
    for part in prompt.parts:
        if isinstance(part, Picture):
            counts["images"] += 1
            name = f"image_{counts['images']:03}.png"
            draft.file(name).write_bytes(part.png())
            lines.append(f"[{name}]")
        elif isinstance(part, Array):
            counts["volumes"] += 1
            name = f"volume_{counts['volumes']:03}.npy"
            np.save(draft.file(name), part.voxels)
            lines.append(f"[{name}]")
        else:
            lines.append(part)
    draft.file("prompt.txt").write_text("\n".join(lines) + "\n", encoding="utf-8")
    return counts


def _with_followers(turns: Iterable[Turn]) -> Iterator[Turn]:
    """A turn that follows from a reply is made from a stand-in for it."""
    for turn in turns:
        yield turn
        while turn.then:
            turn = turn.then(f"[the reply to {turn.step_id}]")
            yield turn
