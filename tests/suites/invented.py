"""Small invented item sets. Every hidden text holds the word SECRET."""

import numpy as np
from PIL import Image, PngImagePlugin

from tests.scripted import write_lines

OPTIONS = {"A": "Abscess", "B": "Glioblastoma", "C": "Meningioma", "D": "Metastasis", "E": "Lymphoma"}


def image_file(path, level, size=(12, 8)):
    path.parent.mkdir(parents=True, exist_ok=True)
    notes = PngImagePlugin.PngInfo()
    notes.add_text("Description", "SECRET")
    Image.fromarray(np.full(size[::-1], level, np.uint8)).save(path, pnginfo=notes, comment="SECRET")


def sparc_items(folder, count=6):
    items = []
    for at in range(count):
        image_file(folder / f"SECRET-{at}.png", at)
        items.append(
            {"item_id": f"q{at}", "image": f"SECRET-{at}.png", "question": f"Which organ is marked {at}?"}
            | {"reference": "Left kidney", "synonyms": ["left renal organ", "SECRET"], "anatomy": "abdomen"}
            | {"modality": ["CT", "mri"][at % 2], "reasoning_type": "identification"}
        )
    return write_lines(folder / "sparc.jsonl", items)


def medthink_case(number, images=2, **changes):
    case = {"title": f"Case number {number}", "CLINICAL_HISTORY": f"Headache for {number} months.", "options": OPTIONS}
    case |= {"IMAGING_FINDINGS": "SECRET an evenly enhancing mass on the dura", "discussion": "SECRET teaching"}
    case |= {"correct_answer": "C", "correct_answer_text": "Meningioma", "ICD Chapter": "SECRET Neoplasms"}
    case |= {"is_longitudinal": number % 2 == 0, "image_count": images}
    for slot in range(1, images + 1):
        fields = {
            "path": f"images/case{number}/SECRET{slot}.jpg",
            "caption": f"SECRET dural mass {slot}",
            "modality": "MRI",
        }
        case |= {f"image_{slot:02}_{name}": value for name, value in fields.items()}
    return case | changes


def medthink_cases(folder, counts=(2, 5, 1)):
    for number, count in enumerate(counts):
        for slot in range(1, count + 1):
            image_file(folder / f"images/case{number}/SECRET{slot}.jpg", 40 * slot)
    return write_lines(folder / "cases.jsonl", [medthink_case(number, count) for number, count in enumerate(counts)])


def leaks(scripted):
    return [sent for sent in scripted.sent if "SECRET" in str(sent.body) or any(b"SECRET" in one for one in sent.files)]
