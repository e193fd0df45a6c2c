"""A dataset for text-prompted segmentation: a patch, a sentence, and that finding's mask."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from msgspec import Struct
from msgspec.structs import replace

from volgrid.data.base import Item
from volgrid.data.cases import Case, CaseLesions
from volgrid.data.cohort import Visit
from volgrid.data.patches import PatchDataset
from volgrid.data.stores import StoreLike
from volgrid.data.workers.packed import Packed
from volgrid.errors import InputError
from volgrid.geometry.sides import can_be_mirrored, has_side, other_side
from volgrid.store import Finding
from volgrid.store.findings import described_masks


class _MaskedFinding(Struct, frozen=True, array_like=True):
    """A finding that has a mask, in which it is the labels `values`."""

    sentence: str
    values: list[int]
    lesions: CaseLesions


class _CaseFindings(Struct, frozen=True, array_like=True):
    """`known` has the labels and the sentences of all of a case's findings, with a mask or without."""

    marked: list[_MaskedFinding]
    known: set[str]


class FindingDataset(PatchDataset):
    """Items of `PatchDataset` with a "sentence", whose "mask" is 1 on that finding and 0 elsewhere.

    Findings are the labels of `mask`, or else those of the masks that the sequences' findings name. An `absent_share`
    of the items ask for one of other sessions that this one does not have, and their mask is empty.
    """

    def __init__(
        self,
        store: StoreLike,
        sequences: Sequence[str] | None = None,
        size: int | Sequence[int] | None = None,
        *,
        absent_share: float = 0.2,
        lesion_share: float = 0.75,
        **options: Any,
    ) -> None:
        if not 0 <= absent_share < 1:
            raise InputError(f"absent_share is 0 to below 1, not {absent_share}.")
        if options.get("deferred") or "sampling" in options:
            raise InputError("A FindingDataset places its patches on findings, and takes no sampling or deferred.")
        self._absent_share, self._found, self._asked = absent_share, list[_CaseFindings](), dict[str, str]()
        super().__init__(store, sequences, size, sampling="lesions", lesion_share=lesion_share, **options)
        self._mask_dtype = np.int32

    def sentences(self, session: str) -> list[str]:
        """Those of the session's findings that have a mask."""
        return [one.sentence for one in self._findings[self._numbers[session]].marked]

    def _findings_of(self, visit: Visit) -> list[Finding]:
        scans = [visit.scans[self._selection.mask]] if self._selection.mask else visit.scans.values()
        return list({repr(finding): finding for scan in scans for finding in scan.findings}.values())

    def _has_sides(self, visits: list[Visit]) -> bool:
        return any(has_side(_text(one)) for visit in visits for one in self._findings_of(visit))

    def _case(self, visit: Visit) -> Case:
        case, findings, marked = super()._case(visit), self._findings_of(visit), []
        for one in described_masks(findings):
            parts = CaseLesions.of(self.store[one.key], case.grid.build())
            rows = [row for row in parts.rows if row[6] in one.values]
            marked += [_MaskedFinding(one.text, one.values, replace(parts, rows=rows))] * bool(rows)
            self._asked[one.text] = one.label or one.text
        self._found.append(_CaseFindings(marked, {text for one in findings for text in (one.label, _text(one))}))
        rows = [row for one in marked for row in one.lesions.rows]
        return replace(case, lesions=CaseLesions(rows[:1]))

    def _arranged(self, skipped: list[str]) -> int:
        if not self._asked:
            raise InputError("No session has a finding with a mask and a sentence or a name. Name a mask= that has.")
        self._findings, self._others = Packed(self._found, _CaseFindings), Packed(self._asked.items(), tuple[str, str])
        self._numbers = {case.key: at for at, case in enumerate(self.cases)}
        del self._found, self._asked
        return super()._arranged(skipped)

    def _item(self, index: int, rng: np.random.Generator, into: torch.Tensor | None = None) -> Item:
        at, number = self._located(index)
        marked, known = (findings := self._findings[at]).marked, findings.known
        finding = marked[rng.integers(len(marked))] if marked else _MaskedFinding("", [], CaseLesions([]))
        absent = self._absent(known, rng) if not marked or rng.random() < self._absent_share else None
        if not marked and absent is None:
            raise InputError(f"{self.cases[at].key} has findings without masks, so nothing can be asked. Leave it out.")
        case = replace(self.cases[at], lesions=finding.lesions, mask=None if absent else finding.lesions.mask)
        sentence = absent or finding.sentence
        item, place = self._patch(case, number, rng, into, may_mirror=can_be_mirrored(sentence))
        values = [self.recipe.labels.mirrored(value) if place.mirrored else value for value in finding.values]
        mask = torch.zeros((1, *self.recipe.size)) if absent else torch.isin(item["mask"], torch.tensor(values))
        return item | {"mask": mask.to(torch.uint8), "sentence": other_side(sentence) if place.mirrored else sentence}

    def _absent(self, known: set[str], rng: np.random.Generator) -> str | None:
        """Another wording of a label that the case has would be no negative."""
        for at in rng.choice(len(self._others), min(len(self._others), 64), replace=False):
            if known.isdisjoint(other := self._others[at]):
                return other[0]
        return None


def _text(finding: Finding) -> str:
    return finding.sentence or finding.label
