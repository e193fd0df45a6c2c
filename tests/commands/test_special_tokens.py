"""Asking a server for a dialect whose boxes are special tokens."""

import re

import volgrid
from tests.scripted import Raw, read_lines

ANSWER = "<s>tumour<loc_100><loc_200><loc_300><loc_400>"


def ask(cli, scripted, *more, dialect="florence-2"):
    command = f"ask questions.jsonl --store store --out a.jsonl --model m --server {scripted.url} --concurrency 1"
    return cli(*command.split(), "--dialect", dialect, *more)


def as_vllm(sent):
    return re.sub("<[^>]*>", "", ANSWER) if sent.body.get("skip_special_tokens", True) else ANSWER


def test_the_server_is_asked_to_keep_them(here, cli, scripted):
    scripted.reply = as_vllm
    assert ask(cli, scripted).status == 0
    items = volgrid.score("a.jsonl", "scored", truth="questions.jsonl").items
    assert set(items.filter(task="localization")["status"]) == {"read"}


def test_a_server_that_rejects_the_field_is_asked_without_it_and_the_risk_is_named(here, cli, scripted):
    rejection = Raw(400, {"error": {"message": "Unrecognized request argument"}})
    scripted.reply = lambda sent: rejection if "skip_special_tokens" in sent.body else ANSWER
    outcome = ask(cli, scripted)
    assert outcome.status == 0 and "special tokens" in outcome.err
    requests = len(read_lines(here / "a.jsonl")) + 1
    assert len(scripted.sent) == requests
    assert ask(cli, scripted).status == 0 and len(scripted.sent) == requests


def test_other_dialects_and_an_explicit_null_send_no_such_field(here, cli, scripted):
    assert ask(cli, scripted, "--limit", 1, dialect="qwen3-vl").status == 0
    (here / "a.jsonl").unlink()
    assert ask(cli, scripted, "--limit", 1, "--option", "skip_special_tokens=null").status == 0
    assert [set(sent.body) for sent in scripted.sent] == [{"model", "temperature", "max_tokens", "messages"}] * 2
