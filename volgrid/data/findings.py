"""A dataset for text-prompted segmentation: a patch, a sentence, and that finding's mask.

- A finding with no sentence uses its label's name.
- If a sentence names the heart or the liver and it is unclear whose side it gives, as in "Mass to the right of the
  liver", its patches are not mirrored from left to right. `predict` refuses that mirror for it.
"""

from collections.abc import Sequence
from typing import Unpack

import numpy as np
import torch
from msgspec import Struct
from msgspec.structs import replace

from volgrid.data import arguments
from volgrid.data.arguments import PatchKeywords
from volgrid.data.augment import Augment
from volgrid.data.augment.spatial import ItemPlace
from volgrid.data.base import Item, Transform
from volgrid.data.cases import Case, CaseLesions
from volgrid.data.cohort import Selection, Visit
from volgrid.data.patches import PatchDataset
from volgrid.data.preparation import Size
from volgrid.data.recipe import Recipe
from volgrid.data.samplers import RandomSampler
from volgrid.data.workers.packed import Packed
from volgrid.errors import InputError
from volgrid.geometry.sides import can_be_mirrored, has_side, other_side
from volgrid.store import Finding, StoreLike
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
        size: Size | None = None,
        *,
        recipe: Recipe | None = None,
        selection: Selection | None = None,
        sampler: RandomSampler | None = None,
        augment: Augment | None = None,
        absent_share: float = 0.2,
        deferred: bool = False,
        cache: int | str | None = None,
        meta_tensor: bool = False,
        transform: Transform | None = None,
        seed: int = 0,
        **keywords: Unpack[PatchKeywords],
    ) -> None:
        if not 0 <= absent_share < 1:
            raise InputError(f"absent_share is 0 to below 1, not {absent_share}.")
        if deferred:
            raise InputError("A FindingDataset makes each item's mask as it reads, so it cannot be deferred.")
        arguments.refuse_unknown(self, keywords, PatchKeywords)
        parts = arguments.dataset_parts(sequences, size, recipe, selection, augment, keywords)
        self._absent_share = absent_share
        self._found: list[_CaseFindings] = []
        self._asked: dict[str, str] = {}  # the label of each sentence
        super().__init__(
            store,
            recipe=parts.recipe,
            selection=parts.selection,
            sampler=arguments.finding_sampler(sampler, parts, keywords),
            augment=parts.augment,
            cache=cache,
            meta_tensor=meta_tensor,
            transform=transform,
            seed=seed,
        )
        self.tiles = arguments.prediction_tiles(self._sampler, keywords)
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
        case = super()._case(visit)
        findings = self._findings_of(visit)
        marked = []
        for one in described_masks(findings):
            parts = CaseLesions.of(visit.store[one.key], case.grid.build())
            rows = [row for row in parts.rows if row[6] in one.values]
            if rows:
                marked.append(_MaskedFinding(one.text, one.values, replace(parts, rows=rows)))
            self._asked[one.text] = one.label or one.text
        self._found.append(_CaseFindings(marked, {text for one in findings for text in (one.label, _text(one))}))
        rows = [row for one in marked for row in one.lesions.rows]
        # Each item takes the lesions of its own finding. One row shows that the case has some.
        return replace(case, lesions=CaseLesions(rows[:1]))

    def _arranged(self, skipped: list[str]) -> int:
        if not self._asked:
            raise InputError("No session has a finding with a mask and a sentence or a name. Name a mask= that has.")
        self._findings = Packed(self._found, _CaseFindings)
        self._others = Packed(self._asked.items(), tuple[str, str])
        self._numbers = {case.key: at for at, case in enumerate(self.cases)}
        del self._found, self._asked
        return super()._arranged(skipped)

    def _item(self, index: int, rng: np.random.Generator, into: torch.Tensor | None = None) -> Item:
        case, place, sentence, values = self._drawn_finding(index, rng)
        item = self._patch(case, place, rng, into)
        if place.mirrored:
            sentence = other_side(sentence)
            values = [self.recipe.labels.mirrored(value) for value in values]
        mask = torch.isin(item["mask"], torch.tensor(values)) if case.mask else torch.zeros((1, *self.recipe.size))
        return item | {"mask": mask.to(torch.uint8), "sentence": sentence}

    def _drawn(self, index: int, rng: np.random.Generator) -> tuple[Case, ItemPlace]:
        return self._drawn_finding(index, rng)[:2]

    def _drawn_finding(self, index: int, rng: np.random.Generator) -> tuple[Case, ItemPlace, str, list[int]]:
        """With its sentence and its labels. The case has no mask if the finding is absent from it."""
        at, number = self._located(index)
        findings = self._findings[at]
        marked = findings.marked
        finding = marked[rng.integers(len(marked))] if marked else _MaskedFinding("", [], CaseLesions([]))
        absent = None
        if not marked or rng.random() < self._absent_share:
            absent = self._absent(findings.known, rng)
        if not marked and absent is None:
            raise InputError(f"{self.cases[at].key} has findings without masks, so nothing can be asked. Leave it out.")
        case = replace(self.cases[at], lesions=finding.lesions, mask=None if absent else finding.lesions.mask)
        sentence = absent or finding.sentence
        return case, self._place(case, number, rng, may_mirror=can_be_mirrored(sentence)), sentence, finding.values

    def _absent(self, known: set[str], rng: np.random.Generator) -> str | None:
        """Another wording of a label that the case has would be no negative."""
        for at in rng.choice(len(self._others), min(len(self._others), 64), replace=False):
            sentence, label = self._others[at]
            if sentence not in known and label not in known:
                return sentence
        return None


def _text(finding: Finding) -> str:
    return finding.sentence or finding.label
