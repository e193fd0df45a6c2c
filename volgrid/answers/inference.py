"""Choosing one dialect for a whole file. The numbers in the boxes play no part, and nor does the truth."""

from collections import Counter
from collections.abc import Sequence

from volgrid.answers.dialect import DIALECTS, VOLUME_DIALECTS, Dialect, families_named_in
from volgrid.answers.grammar import parse
from volgrid.answers.solids import find_solids
from volgrid.answers.status import visible
from volgrid.answers.syntaxes import MARKED, PLAIN
from volgrid.errors import InputError

_CLEAR_MAJORITY = 0.8
_SAMPLE = 500


class AmbiguousDialectError(InputError):
    """The model's name and its syntax do not settle the dialect."""

    likeliest = DIALECTS["tags"]


def infer_dialect(texts: Sequence[str | None], model: str) -> tuple[Dialect, str] | None:
    """The dialect of a model's answers and the reason in words, from an even sample. None if it holds no box."""
    sample = [visible(text)[0] for text in texts[:: len(texts) // _SAMPLE + 1]]
    used = ({box.syntax for box in parse(text).boxes} for text in sample)
    votes = Counter(min(seen, key=(*MARKED, PLAIN).index) for seen in used if seen)
    named = [one for one in families_named_in(model) if one.ndim == 2]
    if not votes:
        return _volume_dialect(sample, model)
    syntax, count = votes.most_common(1)[0]
    if syntax is not PLAIN and count > votes.total() / 2:
        count += votes[PLAIN]  # the same syntax without its markers
    if count < _CLEAR_MAJORITY * votes.total():
        shares = ", ".join(f"{form.name} in {n / votes.total():.0%}" for form, n in votes.most_common(4))
        raise AmbiguousDialectError(
            f"the answers mix syntaxes ({shares}). Name one with --dialect: {', '.join(DIALECTS)}."
        )
    words = syntax.name
    if len(fitting := [one for one in named if syntax in (PLAIN, *one.syntaxes)]) == 1:
        return fitting[0], f"the model's name and its {words}"
    natives = [dialect for dialect in DIALECTS.values() if syntax in (PLAIN, *dialect.syntaxes[:1])]
    if len(natives) == 1:
        return natives[0], f"its {words}"
    error = AmbiguousDialectError(
        f"the boxes are written as {words}, and the model's name ({model[:80]!r}) does not tell their scale. "
        f"Name it with --dialect: {', '.join(dialect.name for dialect in natives)}."
    )
    error.likeliest = natives[0 if syntax is PLAIN else -1]
    raise error


def _volume_dialect(texts: Sequence[str], model: str) -> tuple[Dialect, str] | None:
    if not (used := {box.syntax for text in texts for box in find_solids(text)}):
        return None
    marked = [one for one in VOLUME_DIALECTS.values() if one.syntaxes[0] in used]
    if len(marked) == 1:
        return marked[0], f"its {marked[0].syntaxes[0].name}"
    if not marked and (named := [one for one in families_named_in(model) if one.ndim == 3]):
        return named[0], "the model's name"
    raise AmbiguousDialectError(
        f"the syntax of the 3D boxes does not tell their scale. Name it with --dialect: {', '.join(VOLUME_DIALECTS)}."
    )
