"""The column-wise readers against the plain ones."""

import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st

from volgrid.answers.closed import read_letter
from volgrid.answers.status import visible
from volgrid.scoring.marking import chosen_letters, with_visible_text

OPTIONS = ["Smaller", "Larger", "B", "(a)", "It is not seen", "Left or right", "larger", "2.", "A) x"]
PIECES = [*"ABCEb", "(B)", ") ", ". ", ".", "**", "Answer: ", "The final answer is ", " or ", " ", *OPTIONS]


def texts(pieces):
    return st.lists(st.sampled_from(pieces), max_size=4).map("".join)


@settings(max_examples=150)
@given(st.lists(st.tuples(texts(PIECES), st.lists(st.sampled_from(OPTIONS), max_size=5)), max_size=30))
def test_chosen_letters_agree_with_read_letter(rows):
    frame = pl.DataFrame(rows, {"text": pl.String, "options": pl.List(pl.String)}, orient="row")
    expected = [read_letter(text, "ABCDE"[: len(options)], options) if options else None for text, options in rows]
    assert chosen_letters(frame["text"], frame["options"]).to_list() == expected


@given(st.lists(st.none() | texts(["<think>", "</THINK>", "<unused95>", " ", "\n", "B", "[ERROR: x]"]), max_size=20))
def test_visible_text_agrees_with_visible(outputs):
    frame = pl.DataFrame(
        {"output": outputs, "reported": [None] * len(outputs)}, dict.fromkeys(("output", "reported"), pl.String)
    )
    assert with_visible_text(frame).select("text", "status").rows() == list(map(visible, outputs))
