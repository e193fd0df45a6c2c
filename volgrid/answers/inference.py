"""Choosing one dialect for a whole file. The numbers in the boxes play no part, and nor does the truth."""

from collections import Counter
from collections.abc import Sequence

from volgrid.answers.dialect import Dialect, find_boxes
from volgrid.answers.families import DIALECTS, families_named_in
from volgrid.answers.status import visible
from volgrid.errors import InputError
from volgrid_kernels.text import forms

_CLEAR_MAJORITY = 0.8
_SAMPLE = 5_000
_SYNTAX_NAMES = {
    0: "plain numbers",
    forms.BBOXES: '"bboxes" lists',
    forms.BBX_TAG: "<bbx> tags",
    forms.BBOX_2D: '"bbox_2d" keys',
    forms.BOX_2D: '"box_2d" keys',
    forms.BOX_START: "<|box_start|> markers",
    forms.BOX_TAG: "<box> tags",
    forms.BEGIN_OF_BOX: "<|begin_of_box|> markers",
    forms.DET: "<|det|> markers",
    forms.LOC: "<loc0000> tokens",
    forms.LOC_UNDERSCORE: "<loc_0> tokens",
}


class AmbiguousDialectError(InputError):
    """The model's name and its syntax do not settle the dialect."""

    likeliest = DIALECTS["tags"]


def infer_dialect(texts: Sequence[str | None], model: str) -> tuple[Dialect, str] | None:
    """The dialect of a model's answers and the reason in words, from an even sample. None if it holds no box."""
    sample = [visible(text)[0] for text in texts[:: len(texts) // _SAMPLE + 1]]
    found, _ = find_boxes(sample, forms.ANY, 0, forms.LABEL_KEYED)
    marked = found.seen[found.seen > 0] & ~forms.NEUTRAL
    votes = Counter((marked & -marked).tolist())  # the lowest bit, where an answer has several
    named = families_named_in(model)
    if not votes:
        return None
    syntax, count = votes.most_common(1)[0]
    if syntax and count > votes.total() / 2:
        count += votes[0]  # the same syntax without its markers
    if count < _CLEAR_MAJORITY * votes.total():
        shares = ", ".join(f"{_SYNTAX_NAMES[form]} in {n / votes.total():.0%}" for form, n in votes.most_common(4))
        raise AmbiguousDialectError(
            f"the answers mix syntaxes ({shares}). Name one with --dialect: {', '.join(DIALECTS)}."
        )
    words = _SYNTAX_NAMES[syntax]
    if len(fitting := [one for one in named if not syntax or syntax & (one.syntax | one.also)]) == 1:
        return fitting[0], f"the model's name and its {words}"
    natives = [dialect for dialect in DIALECTS.values() if dialect.syntax == syntax or not syntax]
    if len(natives) == 1:
        return natives[0], f"its {words}"
    error = AmbiguousDialectError(
        f"the boxes are written as {words}, and the model's name ({model[:80]!r}) does not tell their scale. "
        f"Name it with --dialect: {', '.join(dialect.name for dialect in natives)}."
    )
    error.likeliest = natives[-1] if syntax else natives[0]
    raise error
