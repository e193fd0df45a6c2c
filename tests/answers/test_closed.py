import gzip
import json
from string import ascii_uppercase

import pytest
from num2words import num2words

from volgrid.answers.closed import read_count, read_letter, read_letters, read_yes_no


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("Yes, I notice a tear.", True),
        ("**No**", False),
        ("y", True),
        ("Nope", False),
        ("Nah, it looks fine.", False),
        ("Yep.", True),
        ("Negative.", False),
        ("Negative pressure is applied.", None),
        ("Absolutely not.", False),
        ("Absolutely!", True),
        ("I do not know.", None),
        ("No idea.", None),
        ("Yes or no?", None),
        ("No effusion, but a tear. My answer is: Yes", True),
        ("Therefore, the final answer is: **No**.", False),
        ("There is no abnormality.", False),
        ("There is a tear with no effusion.", None),
        ("The eyes are normal.", None),
        ("Looking closely, yes.", True),
        ("No tendon is attached to the fragment.", False),
        ('{"reasoning": "no fluid", "answer": "Yes"}', True),
    ],
)
def test_yes_no(text, meant):
    assert read_yes_no(text) is meant


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("3", 3),
        ("3.", 3),
        ("There are 3 findings across 16 frames.", 3),
        ("Four findings.", 4),
        ("None are seen.", 0),
        ("No abnormal findings in frames 1-16.", 0),
        ("Frames 3, 4 and 9 show 2 lesions of 5 mm on T2.", 2),
        ("1. A cyst\n2. A tear\nIn total there are 2.", 2),
        ("I see 2 lesions, one in each lobe.", 2),
        ("At first 5. Therefore, the final answer is: **2**.", 2),
        ("2 or 3 findings", None),
        ("Several.", None),
        ("A single lesion", 1),
        ("There is a solitary nodule, and no other finding.", 1),
        ("A pair of cysts.", 2),
        ("There is not a single lesion.", 0),
        ("Not just a single lesion.", None),
        ("A single cyst and several nodules.", None),
        ("I cannot tell from a single axial slice.", None),
        ("Three lesions on a single frame.", 3),
        ("-1", None),
    ],
)
def test_count(text, meant):
    assert read_count(text) == meant


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("Answer: B. A cyst would look brighter.", "B"),
        ("a", "A"),
        ("a, b, d", "ABD"),
        ("The answer is A, D, a typical picture.", "AD"),
        ("The answer is B, a typical picture.", "B"),
        ("The answer is a cyst.", None),
        ("A larger lesion is seen", None),
        ("Therefore the final answer is: **(B), (D)**.", "BD"),
        ("Therefore, the final answer is: A, C", "AC"),
        ("It is not (A) given the signal. I choose (A), (D).", "AD"),
        ("It is not (A) given the signal. It must be (C).", "C"),
        ("(A) is unlikely, so (B).", "B"),
        ("(A) option, (C) option", "AC"),
        ("A. Cyst\nC. Tear", "AC"),
        ("(B) because (C) would enhance.", "B"),
        ("B and C", "BC"),
        ("B or C", None),
        ("Either (B) or (C).", None),
        ("I think it is B.", "B"),
        ("\\boxed{C}", "C"),
        ("<answer>d</answer>", "D"),
        ("E", None),
        ("I do not know.", None),
    ],
)
def test_letters(text, meant):
    assert read_letters(text) == (meant and frozenset(meant))


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("**B**", "B"),
        ("[B] since it grew", "B"),
        ("Answer: B - Larger", "B"),
        (" LARGER... ", "B"),
        ("Larger, by 4 mm", "B"),
        ("A larger lesion is seen", "B"),
        ("It is not smaller but larger.", "B"),
        ("Larger or unchanged", None),
        ("B) Smaller", None),
        ("A, B", None),
    ],
)
def test_one_option_by_letter_or_text(text, meant):
    assert read_letter(text, "ABCD", ["Smaller", "Larger", "Unchanged", "Resolved"]) == meant


@pytest.mark.parametrize(
    ("text", "options", "meant"),
    [
        ("Answer: B", "CADB", "B"),
        ("B", "CADB", "B"),
        ("The answer is (B).", "CADB", "B"),
        ("B. A", "CADB", "B"),
        ("I'm sorry, I can't help with that.", ["I", "II", "III", "IV"], None),
        ("I think that this is hard to say.", ["I", "II", "III", "IV"], None),
        ("I think it is III.", ["I", "II", "III", "IV"], "C"),
        ("I", ["I", "II", "III", "IV"], "A"),
        ("I cannot tell a cyst from this image.", ["Tear", "Cyst"], None),
        (r"Answer: \( \text{J} \)", "0123456789", "J"),
        (r"So $\boxed{\textbf{(I)}}$", "0123456789", "I"),
        ("Answer:\n\\[\n\\mathrm{C}\n\\]", "0123", "C"),
        ("Option A does not fit, and option B is rare.\n**C**", "0123", "C"),
        ("The answer could be A, but no.\n\nD.", "0123", "D"),
        ("Answer: A\nB", "0123", "B"),
        ("A\nC", "0123", None),
    ],
)
def test_a_stated_letter_names_its_option(text, options, meant):
    assert read_letter(text, ascii_uppercase[: len(options)], list(options)) == meant


def test_real_replies(shared_data):
    with gzip.open(shared_data / "mmmu-pro/replies.jsonl.gz") as file:
        rows = list(map(json.loads, file))
    read = [read_letter(row["reply"], ascii_uppercase[: len(row["options"])], row["options"]) for row in rows]
    assert (len(read), read) == (2515, [row["letter"] for row in rows])


@pytest.mark.parametrize("number", [0, 7, 13, 20, 21, 48, 70, 99, 100, 101, 342])
def test_numbers_in_words_are_read_whole(number):
    words = num2words(number)
    assert {read_count(text) for text in (words, f"I count {words.replace('-', ' ')} lesions.")} == {number}


@pytest.mark.parametrize(
    "text",
    [
        "No image was provided.",
        "There is no image attached.",
        "No answer.",
        "No one can say",
        "No-one can tell",
        "No response",
        "No video was provided",
        "No volume has been attached.",
        "I can't say yes.",
        "I cannot tell which one.",
    ],
)
def test_no_about_the_request_is_no_answer(text):
    assert (read_yes_no(text), read_count(text)) == (None, None)
