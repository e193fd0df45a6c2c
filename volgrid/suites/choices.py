"""The option that each of a column of answers chooses."""

from functools import lru_cache

import polars as pl

from volgrid.answers.closed import read_letter

LETTERS = "ABCDEFGH"
_LABEL = r"(?:(?:[Tt]he )?(?:[Ff]inal |[Cc]orrect )?[Aa]nswer(?: is|:) )?"
_LONE_LETTER = rf"^{_LABEL}(?:\*\*)?([A-H]|\([A-H]\))(?:\*\*)?\.?$"
_PREFIX = r"^([a-h][.)] |\([a-h]\) )"
_LIKE_A_LETTER = r"^[\W_]*[a-z][\W_]*$"


def chosen_letters(texts: pl.Series, options: pl.Series) -> pl.Series:
    """`read_letter` of each text, given its list of options."""
    found = evident_letters(texts, options)
    rows = (found.is_null() & (texts != "") & (options.list.len() > 0)).fill_null(False).arg_true()
    rest = map(_read_letter, texts.gather(rows).to_list(), map(tuple, options.gather(rows).to_list()))
    return found.scatter(rows, pl.Series(list(rest), dtype=pl.String)) if len(rows) else found


def evident_letters(texts: pl.Series, options: pl.Series, least: int = 0) -> pl.Series:
    """The letter where a text is an option's, with or without its letter, or is a lone letter; else null.

    The first `least` letters count even where there are fewer options.
    """
    names = LETTERS[: options.list.len().fill_null(0).to_numpy().max(initial=least)]
    said, prefix, option = pl.col("said"), pl.col("prefix"), pl.col("options").list.get
    confusable = pl.any_horizontal(False, *(pl.col(name).str.contains(_LIKE_A_LETTER) for name in names))
    frame = (
        pl.DataFrame({"text": texts, "options": options})
        .select(
            **{name: option(at, null_on_oob=True).str.to_lowercase() for at, name in enumerate(names)},
            lone=pl.col("text").str.extract(_LONE_LETTER).str.strip_chars("()"),
            said=pl.col("text").str.to_lowercase().str.strip_suffix("."),
        )
        .with_columns(prefix=said.str.extract(_PREFIX), lone=pl.when(~confusable.fill_null(False)).then("lone"))
        .with_columns(rest=said.str.strip_prefix(prefix), prefix=prefix.str.strip_chars("(). "))
    )
    guesses = []
    for name in reversed(names):
        prefixed = (prefix == name.lower()) & (pl.col("rest") == pl.col(name))
        guesses.append(pl.when((said == pl.col(name)) | prefixed).then(pl.lit(name)))
    for at, name in enumerate(names):
        offered = pl.col(name).is_not_null() | (at < least)
        guesses.append(pl.when((pl.col("lone") == name) & offered).then(pl.lit(name)))
    return frame.with_columns(found=pl.coalesce(*guesses, pl.lit(None, pl.String)))["found"]


@lru_cache(maxsize=4096)
def _read_letter(text: str, options: tuple[str, ...]) -> str | None:
    return read_letter(text, LETTERS[: len(options)], options)
