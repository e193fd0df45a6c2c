"""Which dialect a file's boxes are read in."""

from collections.abc import Iterable, Sequence

from volgrid.answers import DIALECTS, Dialect
from volgrid.answers.inference import AmbiguousDialectError, infer_dialect
from volgrid.suites.suite import Request


def choose_dialect(request: Request, model: str, batches: Iterable[Sequence[str | None]]) -> tuple[Dialect, list[str]]:
    """The dialect asked for, or that of the first batch of answers with boxes; and a note that says which."""
    if request.dialect:
        return request.dialect, []
    for texts in batches:
        try:
            if texts and (inferred := infer_dialect(texts, request.model or model)):
                return inferred[0], [f"Boxes are read as {inferred[0].name}, from {inferred[1]}. --dialect overrides."]
        except AmbiguousDialectError as error:
            error.args = (f"{request.answers}: {error}",)
            raise
    return DIALECTS["tags"], []
