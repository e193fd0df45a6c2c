"""Evidence as files, to look at before asking or to give to another runner."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from volgrid.errors import VolgridError
from volgrid.ingest.plan import key_part
from volgrid.suites.showing import Inquiry, Turn
from volgrid.suites.suite import Suite


def export_all(
    suite: Suite, inquiry: Inquiry, items: Sequence[Any], out: Path, progress: Callable[[int, int], None]
) -> tuple[Counter[str], list[str]]:
    """What was written, and the items that failed."""
    counts, failures = Counter[str](), []
    for done, item in enumerate(items, start=1):
        try:
            counts.update(suite.export(item, inquiry, out))
        except VolgridError as error:
            failures.append(f"{item.item_id}: {error}")
        progress(done, len(items))
    return counts, failures


def export_turns(item_id: str, turns: Iterable[Turn], out: Path) -> Counter[str]:
    """A folder for each turn: its pictures in order, and `prompt.txt`, which names them where they stand."""
    counts = Counter[str]()
    for turn in turns:
        folder = out.joinpath(*map(key_part, filter(None, (item_id, turn.step_id))))
        folder.mkdir(parents=True, exist_ok=True)
        lines, pictures = [f"[system]\n{turn.prompt.system}\n[user]"], 0
        for part in turn.prompt.parts:
            if not isinstance(part, str):
                pictures += 1
                (folder / f"image_{pictures:03}.png").write_bytes(part.png())
            lines.append(part if isinstance(part, str) else f"[image_{pictures:03}.png]")
        (folder / "prompt.txt").write_text("\n".join(lines) + "\n", encoding="utf-8")
        counts.update(turn.counts + Counter(prompts=1, images=pictures))
    return counts
