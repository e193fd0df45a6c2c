import shutil

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForImageTextToText

import volgrid
from tests.scripted import read_lines
from tests.suites.invented import medthink_cases, sparc_items
from volgrid.asking.clients.batcher import Batcher

pytestmark = pytest.mark.torch


def outputs(items, out, model, **settings):
    assert volgrid.ask(items, out, volgrid.LocalModel(model, max_tokens=4, **settings)).failures == []
    return [answer["output"] for answer in read_lines(out)]


def save_adapter(base, folder, seed):
    torch.manual_seed(seed)
    config = LoraConfig(target_modules=r".*text_model.*_proj", lora_alpha=64, init_lora_weights=False)
    get_peft_model(AutoModelForImageTextToText.from_pretrained(base), config).save_pretrained(folder)


def test_the_command_answers_and_resumes_with_no_server(tiny_model, cli, tmp_path):
    command = ["ask", sparc_items(tmp_path, 2), "--local", "--model", tiny_model, "--max-tokens", 3]
    assert cli(*command, "--out", tmp_path / "a.jsonl").status == 0
    answers = read_lines(tmp_path / "a.jsonl")
    assert [(one["finish_reason"], one["completion_tokens"]) for one in answers] == [("length", 3)] * 2
    assert "kept" in cli(*command, "--out", tmp_path / "a.jsonl").out.lower()
    assert read_lines(tmp_path / "a.jsonl") == answers


def test_an_adapter_changes_the_answers_and_one_trained_again_is_not_taken_for_it(tiny_model, tmp_path):
    items, adapter = sparc_items(tmp_path, 1), tmp_path / "adapter"
    save_adapter(tiny_model, adapter, 0)
    plain = outputs(items, tmp_path / "plain.jsonl", tiny_model)
    assert plain == outputs(items, tmp_path / "again.jsonl", tiny_model)
    assert plain != outputs(items, tmp_path / "tuned.jsonl", adapter)
    save_adapter(tiny_model, adapter, 1)
    with pytest.raises(volgrid.InputError, match="another request setting"):
        outputs(items, tmp_path / "tuned.jsonl", adapter)


def test_a_batch_gives_each_request_the_answer_that_it_gets_alone(tiny_model, tmp_path):
    cases, told = medthink_cases(tmp_path, [2, 5, 1, 3, 1]), []
    for batch in (1, 3):
        model = volgrid.LocalModel(tiny_model, max_tokens=4, batch=batch)
        volgrid.ask(cases, out := tmp_path / f"{batch}.jsonl", model, ablations=["own-summary"])
        told.append([one | {"seconds": 0, "time": 0} for one in read_lines(out)])
    assert told[0] == told[1] and len(told[0]) == 10 and len({one["output"] for one in told[0]}) > 1


def test_batches_are_full_and_an_interrupt_ends_every_job():
    batches = []

    def answer(requests):
        batches.append(requests)
        if "stop" in requests:
            raise KeyboardInterrupt
        return [request.upper() for request in requests]

    batcher = Batcher(answer, 3)
    work = lambda job: "".join(map(batcher.send, job.split()))  # noqa: E731
    assert batcher.each(work, ["a b", "", "c", "d", "e", "f"], None) == ["AB", "", "C", "D", "E", "F"]
    assert batches == [["a", "c", "d"], ["b", "e", "f"]]
    with pytest.raises(KeyboardInterrupt):
        batcher.each(work, ["a stop", "b c", "d", "e"], None)


def test_a_prompt_too_long_for_the_model_fails_alone(tiny_model, tmp_path):
    cases = medthink_cases(tmp_path, [1, 1])
    cases.write_text(cases.read_text().replace("Headache for 0", "word " * 1100))
    asked = volgrid.ask(cases, tmp_path / "a.jsonl", volgrid.LocalModel(tiny_model, max_tokens=1, batch=2))
    assert asked.counts["answered"] == 1 and "it reads 1,024" in asked.failures[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--model", "m"], "either a server's URL"),
        (["--model", "m", "--local", "--server", "http://127.0.0.1:1/v1"], "either a server's URL"),
        (["--model", "m", "--device", "cpu", "--server", "http://127.0.0.1:1/v1"], "are for --local"),
        (["--local", "--model", "empty"], "cannot be loaded"),
        (["--local", "--model", "no/such/folder"], "cannot be loaded"),
        (["--local", "--model", "tiny", "--device", "abacus"], "not a device"),
        (["--local", "--model", "tiny", "--option", "top_q=1"], "top_q"),
    ],
)
def test_bad_input_is_named(tiny_model, cli, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tiny_model, "tiny")
    (tmp_path / "empty").mkdir()
    done = cli("ask", sparc_items(tmp_path, 1), "--out", "a.jsonl", *options)
    assert done.status and message in " ".join((done.err + done.out).replace("│", "").split())
