import subprocess
import sys
import threading

import pytest

import volgrid
from tests.scripted import Raw, by_id, completion, read_lines
from tests.suites.invented import image_file, sparc_items


@pytest.fixture
def ask(cli, scripted, tmp_path):
    items = sparc_items(tmp_path)
    arguments = ["ask", items, "--out", tmp_path / "answers.jsonl", "--server", scripted.url, "--model", "m"]
    run = lambda *more: cli(*arguments, "--retries", 0, *more)  # noqa: E731
    run.arguments, run.items, run.out = arguments, items, tmp_path / "answers.jsonl"
    return run


def test_every_kind_of_reply_is_accounted_for_and_only_failures_are_sent_again(ask, scripted, tmp_path):
    replies = [
        "left kidney",
        Raw(500),
        completion("left", "length"),
        completion(None),
        completion(None, refusal="No"),
        "I cannot help.",
    ]
    scripted.reply = lambda sent: replies[sent.images[0][0, 0]]
    outcome = ask()
    assert (outcome.status, "5 answered" in outcome.out, "failed: q1" in outcome.err) == (1, True, True)
    statuses = by_id(volgrid.score(ask.out, tmp_path / "run", truth=ask.items), "status")
    assert list(statuses.values()) == ["read", "request_failed", "cut_off", "no_answer", "refused", "refused"]
    replies[1] = "spleen"
    assert ask().status == 0
    assert len(scripted.sent) == 7
    assert [(one["item_id"], one["prompt_tokens"]) for one in read_lines(ask.out)] == [
        (f"q{at}", 11) for at in range(6)
    ]


def test_a_killed_run_resumes_without_paying_twice(ask, scripted):
    reached, released = threading.Event(), threading.Event()

    def stall_on_the_fourth(sent):
        if len(scripted.sent) == 4:
            reached.set()
            released.wait(60)
        return "x"

    scripted.reply = stall_on_the_fourth
    with subprocess.Popen([sys.executable, "-m", "volgrid", *map(str, ask.arguments), "--concurrency", "1"]) as process:
        assert reached.wait(60)
        process.kill()
    released.set()
    assert "3 kept" in ask().out
    assert (len(scripted.sent), len(read_lines(ask.out))) == (7, 6)


def test_a_changed_image_is_asked_again_and_an_outage_then_loses_nothing(ask, scripted, tmp_path):
    ask()
    image_file(tmp_path / "SECRET-2.png", 200)
    scripted.reply = lambda sent: Raw(500)
    assert ask().status == 1
    assert [one["output"] for one in read_lines(ask.out)] == ["A"] * 6
    scripted.reply = lambda sent: "B"
    ask("--limit", 3)
    assert "".join(one["output"] for one in read_lines(ask.out)) == "AABAAA"


def test_other_settings_and_other_files_are_not_mixed_in(ask, tmp_path):
    ask("--limit", 1)
    assert "another request setting" in ask("--temperature", 1).err
    assert "another ablations setting" in ask("--ablation", "no-images").err
    before = ask.items.read_bytes()
    assert ask("--out", ask.items).status == 2
    assert ask.items.read_bytes() == before


def test_the_key_is_sent_and_never_written(ask, scripted, tmp_path, monkeypatch, cli):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-hidden")
    scripted.reply = lambda sent: Raw(400, {"error": {"message": str(sent.headers)}}) if len(scripted.sent) % 2 else "x"
    said = [
        ask(),
        cli(
            "score",
            ask.out,
            "--truth",
            ask.items,
            "--out",
            tmp_path / "run",
            "--judge",
            scripted.url,
            "--judge-model",
            "j",
        ),
    ]
    assert all("Bearer sk-hidden" in sent.headers.values() for sent in scripted.sent)
    assert "sk-hidden" not in str(said)
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"sk-hidden" in path.read_bytes()]


def test_own_prompts_cannot_name_a_hidden_field(ask, scripted, tmp_path):
    (prompts := tmp_path / "prompts.toml").write_text('question = "Say: $question ($reference)"')
    assert "uses $reference, and may use $question" in ask("--prompts", prompts).err
    prompts.write_text('question = "Say for $$5: $question"')
    ask("--prompts", prompts, "--limit", 1)
    assert [sent.text for sent in scripted.sent] == ["Say for $5: Which organ is marked 0?"]


@pytest.mark.parametrize("path", ["../outside.png", "{root}/outside.png", "a\\\\..\\\\..\\\\outside.png"])
def test_an_item_cannot_send_a_file_from_outside_its_folder(scripted, tmp_path, path):
    image_file(tmp_path / "outside.png", 1)
    items = sparc_items(tmp_path / "set", 1)
    items.write_text(items.read_text().replace("SECRET-0.png", path.format(root=tmp_path)))
    asked = volgrid.ask(items, tmp_path / "a.jsonl", scripted.server())
    assert "leads out of" in asked.failures[0]
    assert not scripted.sent


def test_a_bad_image_is_listed_and_the_rest_go_on(ask, tmp_path):
    (tmp_path / "SECRET-1.png").write_bytes(b"\x89PNG")
    outcome = ask()
    assert (outcome.status, len(read_lines(ask.out))) == (1, 5)
    assert "SECRET-1.png cannot be read" in outcome.err


def test_mistakes_are_named(ask, cli, tmp_path):
    assert "is a sparc-rad file, not a braintrace one" in ask("--suite", "braintrace").err
    assert "It has: no-images" in ask("--ablation", "t2-only").err
    assert "no use for --dialect" in ask("--dialect", "tags").err
    assert cli("ask", ask.items, "--out", ask.out, "--model", "m").status == 2
    ask()
    assert "is a sparc-rad file" in cli("score", ask.out, "--suite", "medthinkvqa", "--out", tmp_path / "run").err
    assert "no default host" in cli("score", ask.out, "--judge-model", "j", "--out", tmp_path / "run").err


def test_evidence_is_what_would_be_sent(ask, cli, scripted, tmp_path):
    ask("--limit", 1)
    assert cli("evidence", ask.items, "--out", tmp_path / "shown").status == 0
    assert (tmp_path / "shown/q0/image_001.png").read_bytes() == scripted.sent[0].files[0]
    assert scripted.sent[0].text in (tmp_path / "shown/q0/prompt.txt").read_text()


@pytest.mark.parametrize(
    "response",
    [
        completion("Left", "content_filter: RECITATION"),
        completion(None, "SAFETY"),
        Raw(200, {"choices": [{"finish_reason": "content_filter: PROHIBITED_CONTENT"}]}),
        Raw(400, {"error": {"code": "content_filter"}}),
    ],
)
def test_a_filtered_reply_is_a_refusal(scripted, tmp_path, response):
    items, scripted.reply = sparc_items(tmp_path, 1), lambda sent: response
    assert volgrid.ask(items, tmp_path / "a.jsonl", scripted.server()).failures == []
    assert volgrid.score(tmp_path / "a.jsonl", tmp_path / "run", truth=items).items["status"].to_list() == ["refused"]


def test_items_that_stopped_one_run_do_not_stop_the_next(scripted, tmp_path):
    items = sparc_items(tmp_path, 15)
    scripted.reply = lambda sent: "A" if sent.images[0][0, 0] >= 12 else Raw(400)
    runs = [volgrid.ask(items, tmp_path / "a.jsonl", scripted.server(concurrency=1)) for _ in range(2)]
    assert [run.counts.get("answered", 0) for run in runs] == [0, 3]
