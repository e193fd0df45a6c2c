"""Which pictures an item has: by its slice rule from the store, or as the benchmark's image folder lists them."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from volgrid.asking import Picture
from volgrid.asking.turns import Evidence, Inquiry
from volgrid.errors import InputError
from volgrid.suites.braintrace.pixels import picture, plane_axes
from volgrid.suites.braintrace.series import file_base, find_scan
from volgrid.suites.braintrace.visible import BrainTraceItem

CHAIN_RULE, STACK_RULE, PROJECTION_RULE = "multi_tp_key_slices", "multi_slice_contiguous", "full_3d_volume"
CHAIN_DEPTHS = {"top": 0.25, "mid": 0.5, "btm": 0.75}
_STACK = 16
_PLANES = ("axial", "sagittal", "coronal")


class Shot(NamedTuple):
    """A picture not yet drawn. `name` is the benchmark's file name, which orders pictures and is never sent."""

    name: str
    visit: int
    modality: str
    draw: Callable[[], Evidence]

    @property
    def tag(self) -> str:
        return Path(self.name).stem.rpartition("-")[2]


def stack_slices(depth: int) -> list[int]:
    return [round(at * (depth - 1) / (_STACK - 1)) for at in range(_STACK)]


def chain_slices(depth: int) -> dict[str, int]:
    return {tag: round(share * (depth - 1)) for tag, share in CHAIN_DEPTHS.items()}


def find_shots(item: BrainTraceItem, inquiry: Inquiry, counts: Counter[str]) -> list[Shot]:
    """By timepoint, modality and plane."""
    shots = list(_from_store(item, inquiry, counts) if inquiry.store else _from_folder(item, inquiry))
    if not shots:
        where = (
            f"a series of {', '.join(item.study_uids) or 'any study'} in {inquiry.store}"
            if inquiry.store
            else "a PNG file"
        )
        raise InputError(f"There is not {where} to show. Ingest its studies, or check --images.")
    return shots


def _from_store(item: BrainTraceItem, inquiry: Inquiry, counts: Counter[str]) -> Iterator[Shot]:
    rule = item.slice_selection_rule
    if rule == "tri_plane_structure_centric":
        raise InputError(f"The rule {rule} needs a structure that the item does not name. Give --images instead.")
    studies = item.study_uids[:1] if rule == "median_axial_single" else item.study_uids
    for (visit, study), modality in product(enumerate(studies), item.input_modalities):
        find = partial(find_scan, inquiry.scans, item, study, modality)
        for scan, cuts in _cuts(rule, item.input_planes, find):
            counts["series_not_found"] += scan is None
            for name, plane, index in cuts(scan.grid.shape) if scan is not None else ():
                stem = f"TP{visit}_{modality}" if rule == CHAIN_RULE else file_base(scan.key)
                label = f"{item.visits[visit]} {modality} {plane}"
                yield Shot(f"{stem}_{name}.png", visit, modality, partial(_draw, scan, plane, index, label))


Cuts = Callable[[tuple[int, ...]], list[tuple[str, str, int | None]]]


def _cuts(rule: str, planes: list[str], find: Callable[[str], Any]) -> list[tuple[Any, Cuts]]:
    """Each scan to cut, and for its shape the name, plane and slice of each picture."""
    if rule == CHAIN_RULE:
        return [
            (find("axial"), lambda shape: [(f"axial-{tag}", "axial", at) for tag, at in chain_slices(shape[0]).items()])
        ]
    if rule == PROJECTION_RULE or rule.startswith(STACK_RULE):
        scan = next((found for plane in _PLANES if (found := find(plane)) is not None), None)
        if rule == PROJECTION_RULE:
            return [(scan, lambda _: [(f"MIP-{plane}", plane, None) for plane in _PLANES])]
        return [
            (scan, lambda shape: [(f"axial_slice_{n:02}", "axial", at) for n, at in enumerate(stack_slices(shape[0]))])
        ]
    return [
        (find(plane), partial(_middle, plane))
        for plane in (["axial"] if rule.startswith("median_axial_") else planes or ["axial"])
    ]


def _middle(plane: str, shape: tuple[int, ...]) -> list[tuple[str, str, int | None]]:
    return [(plane, plane, shape[plane_axes(plane)[0]] // 2)]


def _draw(scan: Any, plane: str, index: int | None, label: str) -> Evidence:
    pixels, view = picture(scan, plane, index)
    return Evidence([Picture(pixels)], label, scan.key, view)


def _from_folder(item: BrainTraceItem, inquiry: Inquiry) -> list[Shot]:
    shots = []
    for path in sorted(inquiry.locate(item.image_relpaths[0]).glob("*.png")) if item.image_relpaths else ():
        chained = re.match(r"TP(\d+)_([a-z0-9]+)_", path.name)
        visit = (
            int(chained[1])
            if chained
            else next((at for at, study in enumerate(item.study_uids) if path.name.startswith(f"{study}_")), None)
        )
        if (visit is None and len(item.visits) > 1) or (visit or 0) >= len(item.visits):
            raise InputError(
                f"The name of {path} tells none of the item's timepoints. Keep the benchmark's file names."
            )
        modality = chained[2] if chained else "".join(re.findall(r"_([a-z0-9]+)-raw", path.name.lower())[:1])
        label = f"{item.visits[visit or 0]} {modality}"
        shots.append(
            Shot(
                path.name, visit or 0, modality, partial(inquiry.image, f"{item.image_relpaths[0]}/{path.name}", label)
            )
        )

    return sorted(
        shots, key=lambda shot: (shot.visit, _place(shot.modality, item.input_modalities), _plane_place(shot, item))
    )


def _plane_place(shot: Shot, item: BrainTraceItem) -> int:
    plane = Path(shot.name).stem.rpartition("_")[2]
    return _place(plane.removeprefix("MIP-"), _PLANES if plane.startswith("MIP-") else item.input_planes)


def _place(name: str, names: Sequence[str]) -> int:
    return [*names, name].index(name)
