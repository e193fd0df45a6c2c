"""Reads and writes files of questions: a JSON list, JSON Lines, or a folder of JSON files."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from volgrid.asking.questions.records import Question
from volgrid.disk import visible_files, written_whole
from volgrid.errors import InputError
from volgrid.formats import records
from volgrid.outputs import replacing_file

_LIST_OF_OBJECTS = re.compile(rb"\[\s*\{")


def question_files(path: Path) -> list[Path]:
    files = visible_files(path, "*.json") if path.is_dir() else [path]
    if not files:
        raise InputError(f"{path} is a folder without JSON files. Give the question file.")
    return files


def read_questions(path: Path) -> Iterator[tuple[Question, str]]:
    """Each question of a file or a folder, with its place."""
    for file in question_files(path):
        yield from _decoded(file, Question)


def read_whole(path: Path) -> Iterator[dict[str, Any]]:
    """The same records, with every field that they have."""
    for file in question_files(path):
        for record, _ in _decoded(file, dict[str, Any]):
            yield record


def give_ids(questions: Iterable[Question]) -> None:
    """Names each question that has no `sample_id` by its volume and its number there, as SGMRI-VQA does."""
    numbers = Counter[tuple[str, str]]()
    for question in questions:
        volume = (question.volume_id, question.level)
        if not question.sample_id:
            kind = "image" if question.level == "image" else "video"
            question.sample_id = f"{question.domain or 'scan'}_{kind}_qa_{question.volume_id}_{numbers[volume]}"
        numbers[volume] += 1


def save_records(path: Path, rows: Iterable[object], command: str, *, force: bool) -> None:
    """As the output of that command."""
    if path.suffix.lower() not in (".json", *records.LINE_SUFFIXES):
        raise InputError(f"{path}: records are written as JSON. Give a name that ends in .json or .jsonl.")
    with replacing_file(path, command, force=force) as draft:
        write_records(draft, rows)


def write_records(path: Path, rows: Iterable[object]) -> None:
    """One a line, as JSON Lines or as a JSON list."""
    is_list = path.suffix.lower() == ".json"
    with written_whole(path) as file:
        if is_list:
            file.write(b"[\n")
        separator = b""
        for row in rows:
            file.write(separator + msgspec.json.encode(row))
            separator = b",\n" if is_list else b"\n"
        if is_list:
            file.write(b"\n]\n")
        elif separator:
            file.write(b"\n")


def _decoded(path: Path, kind: Any) -> Iterator[tuple[Any, str]]:
    if records.suffix(path) in records.LINE_SUFFIXES:
        for first, block in records.line_blocks(path):
            questions, lines = records.decode_lines(block, kind, path, first)
            for question, line in zip(questions, lines, strict=True):
                yield question, f"{path}, line {line}"
    else:
        for number, raw in enumerate(_listed(path), 1):
            yield records.decode(bytes(raw), kind, path, number, "record"), f"{path}, record {number}"


def _listed(path: Path) -> list[msgspec.Raw]:
    """The file is the list, or an object of which one value is."""
    content = records.decode(records.read_bytes(path), list[msgspec.Raw] | dict[str, msgspec.Raw], path)
    if isinstance(content, list):
        return content
    lists = [raw for raw in map(bytes, content.values()) if _LIST_OF_OBJECTS.match(raw)]
    if len(lists) != 1:
        raise InputError(f"{path}: expected one list of questions. Check that this is a question file.")
    return records.decode(lists[0], list[msgspec.Raw], path)
