"""Questions as frames and records for supervised fine-tuning."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from volgrid.answers import Dialect
from volgrid.errors import InputError
from volgrid.geometry import View
from volgrid.harness.scans import ScanFinder
from volgrid.render import frames, png
from volgrid.store import Scan
from volgrid.supervision.records import Entry, read_entries, scan_lookup, write_records
from volgrid.supervision.reframing import Reframing
from volgrid.supervision.targets import example
from volgrid.supervision.trainers import RECORDS_FILE, TRAINERS, register, training_record
from volgrid_kernels.threads import run_blocks


@dataclass(slots=True)
class Prepared:
    """`unsupported` questions rest on frames that are not shown. `unproved` lists those whose target did not read
    back as its answer. Neither kind is written, and each with boxes has a 0 among its level's `v_scores`.
    """

    records: int = 0
    frames: int = 0
    unsupported: int = 0
    unproved: list[str] = field(default_factory=list)
    v_scores: dict[str, list[float]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def best_v_score(self) -> dict[str, float]:
        """By level: what a model that gave every target exactly would score on the questions as they were asked."""
        return {level: sum(scores) / len(scores) for level, scores in self.v_scores.items()}


def write_sft(
    questions: str | Path,
    store: str | Path,
    out: str | Path,
    *,
    trainer: str = "llama-factory",
    dialect: str | Dialect = "tags",
    preset: str | None = None,
    size: int | tuple[int, int] | None = None,
    slices: int | None = None,
    reasoning: bool = False,
) -> Prepared:
    """Write `train.jsonl`, `frames/` and `summary.json`. A volume shows at most `slices` frames, spread evenly."""
    if trainer not in TRAINERS:
        raise InputError(f"There is no format {trainer!r}. Choose from {', '.join(TRAINERS)}.")
    if (Path(out) / RECORDS_FILE).resolve() == Path(questions).resolve():
        raise InputError(f"The records would replace {questions}. Give another folder to write to.")
    folder, finder, prepared, family = Path(out), ScanFinder(str(store)), Prepared(), Dialect.named(dialect)
    pictures, scan_named = _Pictures(folder), scan_lookup(finder)
    reframing = lru_cache(256)(lambda view, modality: Reframing.of(view, modality, preset, size, slices))

    def record(entry: Entry) -> Iterator[Any]:
        if (scan := scan_named(name := entry.record.key or entry.record.volume_id)) is None:
            raise InputError(
                f"{entry.place}: {store} has no scan {name!r:.200}. Ingest it, or leave its questions out."
            )
        shown, is_volume = reframing(entry.view(scan), scan.modality), entry.record.slice_num is None
        prompt, target, v_score, proved = example(entry, shown, family, reasoning=reasoning)
        if v_score is not None:
            prepared.v_scores.setdefault("volume" if is_volume else "image", []).append(v_score)
        if target is None:
            prepared.unsupported += 1
        elif not proved:
            prepared.unproved.append(entry.place)
        else:
            prepared.records += 1
            yield training_record(trainer, folder, pictures.of(scan, shown.shown), is_volume, prompt, target)

    def records() -> Iterator[Any]:
        for entry in read_entries(Path(questions)):
            yield from record(entry)
        if not prepared.records:
            raise InputError(f"No question of {questions} makes a record. Check the file, or show more slices.")

    write_records(folder / RECORDS_FILE, records())
    prepared.frames, prepared.notes = len(pictures.written), register(trainer, folder, pictures.sizes)
    settings = {"format": trainer, "dialect": family.name, "preset": preset, "size": size, "slices": slices}
    results = {
        name: getattr(prepared, name) for name in ("records", "frames", "unsupported", "unproved", "best_v_score")
    }
    (folder / "summary.json").write_text(json.dumps(settings | {"reasoning": reasoning} | results, indent=2) + "\n")
    return prepared


class _Pictures:
    """Each slice is rendered once for each way of showing it, however many records use it."""

    def __init__(self, folder: Path) -> None:
        self._folder, self.written, self.sizes = folder, set[str](), set[tuple[int, int]]()

    def of(self, scan: Scan, view: View) -> list[str]:
        look = hashlib.blake2b(json.dumps(view.to_dict() | {"slices": None}).encode(), digest_size=4).hexdigest()
        names = {index: f"frames/{scan.key}/{look}_slice_{index + 1:03}.png" for index in view.slices}
        if new := [index for index, name in names.items() if name not in self.written]:
            pixels, paths = frames(scan, view.replace(slices=new)), [self._folder / names[index] for index in new]
            paths[0].parent.mkdir(parents=True, exist_ok=True)
            run_blocks(lambda i, j: [paths[at].write_bytes(png(pixels[at])) for at in range(i, j)], len(new))
            self.written.update(names.values())
            self.sizes.add(view.size)
        return list(names.values())
