import itertools
import threading

import pytest

from tests.scripted import Raw, Scripted, completion
from volgrid import InputError
from volgrid.asking import Server
from volgrid.asking.clients.server_client import ServerClient

BODY = {"model": "m", "messages": [{"role": "user", "content": "?"}]}


def send(scripted, *replies, **settings):
    waiting = list(replies)
    scripted.reply = lambda sent: waiting.pop(0)
    with ServerClient(scripted.server(**settings)) as client:
        return client.send(BODY), client


@pytest.mark.parametrize("status", [408, 429, 500, 503])
def test_a_passing_failure_is_retried(scripted, status):
    reply, _ = send(scripted, Raw(status), Raw(status), "B")
    assert (reply.output, reply.error, reply.prompt_tokens, len(scripted.sent)) == ("B", None, 11, 3)


def test_a_lasting_failure_is_a_reply(scripted):
    reply, client = send(scripted, Raw(500), Raw(500), retries=1)
    assert reply.output is None
    assert "HTTP 500" in reply.error
    assert not client.stopped


def test_a_timeout_is_a_failure(scripted):
    released = threading.Event()
    scripted.reply = lambda sent: released.wait(30) and "late"
    with ServerClient(scripted.server(timeout_s=0.2, retries=0)) as client:
        assert "timed out" in client.send(BODY).error
    released.set()


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        (completion("It is", "length"), ("It is", "length", None)),
        (completion(None, "length", reasoning_content="hm"), (None, "length", "hm")),
        (completion(None, reasoning="hm"), (None, "stop", "hm")),
        (completion(None, refusal="No."), ("No.", "content_filter", None)),
        (completion([{"type": "text", "text": "A"}, {"type": "text", "text": "B"}]), ("AB", "stop", None)),
        (completion("half \ud83d"), ("half ?", "stop", None)),
    ],
)
def test_odd_replies_are_kept_as_they_came(scripted, response, expected):
    reply, _ = send(scripted, response)
    assert (reply.output, reply.finish_reason, reply.reasoning, reply.error) == (*expected, None)


@pytest.mark.parametrize("body", ["<html>", {"choices": []}, {"choices": None}, "null", '{"choices": [{"mess'])
def test_a_body_that_is_no_completion_is_a_failure(scripted, body):
    assert "not a chat completion" in send(scripted, Raw(200, body))[0].error


def test_a_refused_key_stops_all_requests_and_is_never_repeated(scripted, monkeypatch):
    monkeypatch.setenv("MY_KEY", "sk-secret")
    reply, client = send(scripted, Raw(401, {"error": {"message": "Bad key sk-secret"}}), key_env="MY_KEY")
    assert "Bearer sk-secret" in scripted.sent[0].headers.values()
    assert "sk-secret" not in reply.error + client.stopped
    assert "MY_KEY" in client.send(BODY).error
    assert len(scripted.sent) == 1


def test_a_used_up_quota_is_final(scripted):
    _, client = send(scripted, Raw(429, {"error": {"code": "insufficient_quota"}}), retries=0)
    assert "quota" in client.stopped


def test_a_server_that_stays_down_is_given_up(scripted):
    scripted.reply = lambda sent: Raw(503)
    with ServerClient(scripted.server(retries=0, concurrency=1)) as client:
        assert all(reply.error for reply in client.each(client.send, [BODY] * 50))
    assert len(scripted.sent) == 12


def test_nothing_goes_to_a_host_that_the_user_did_not_name(scripted, monkeypatch):
    with Scripted() as other:
        monkeypatch.setenv("OPENAI_BASE_URL", other.url)
        _, client = send(scripted, Raw(307, headers=(("location", f"{other.url}/chat/completions"),)))
        other.shutdown()
    assert "Redirects" in client.stopped
    assert (len(scripted.sent), other.sent) == (1, [])


@pytest.mark.parametrize(
    "url", ["", "localhost:8000", "http://me:pw@127.0.0.1/v1", "http://127.0.0.1/v1?key=pw", "http://[:x"]
)
def test_a_url_is_plain_and_holds_no_secret(url):
    with pytest.raises(InputError, match="plain URL") as error:
        Server(url, "m")
    assert "pw" not in str(error.value)


def test_options_override_and_remove_settings():
    server = Server("http://127.0.0.1/v1", "m", options={"max_tokens": None, "max_completion_tokens": 9})
    assert server.settings() == {"model": "m", "temperature": 0, "max_completion_tokens": 9}


def test_the_environment_adds_no_header_and_no_proxy(scripted, monkeypatch):
    with Scripted() as proxy:
        environment = {
            "MY_KEY": "mine",
            "OPENAI_ORG_ID": "theirs",
            "HTTP_PROXY": proxy.url,
            "NO_PROXY": "",
            "no_proxy": "",
        }
        for name, value in (environment | {"OPENAI_CUSTOM_HEADERS": "Authorization: theirs\nx-key: theirs"}).items():
            monkeypatch.setenv(name, value)
        send(scripted, "A", key_env="MY_KEY", retries=0)
        proxy.shutdown()
    [sent] = scripted.sent
    assert ("Bearer mine" in sent.headers.values(), "theirs" in str(sent.headers)) == (True, False)


def test_an_aborted_generation_is_a_failure(scripted):
    reply, _ = send(scripted, completion("The ans", "abort"))
    assert (reply.output, "abort" in reply.error) == (None, True)


@pytest.mark.parametrize("status", [200, 400])
@pytest.mark.parametrize(
    "body",
    [
        {"error": {"message": "Too many images"}},
        [{"error": {"code": 400, "message": "Too many images", "details": ["…" * 600]}}],
        {"error": "Too many images"},
        {"object": "error", "message": "Too many images"},
    ],
)
def test_an_error_is_told_in_whatever_shape_it_comes(scripted, status, body):
    reply, _ = send(scripted, Raw(status, body))
    assert reply.output is None and reply.error.endswith(": Too many images.")


@pytest.mark.parametrize("status", [200, 429])
def test_a_listed_errors_code_counts(scripted, status):
    _, client = send(scripted, Raw(status, [{"error": {"code": "insufficient_quota"}}]), retries=0)
    assert "quota is used up" in client.stopped


@pytest.mark.parametrize("failure", [Raw(400, "No images"), Raw(200, {"error": "No images"}), Raw(200, "<html>")])
@pytest.mark.parametrize(("answered", "sent"), [(0, 12), (1, 51)])
def test_a_server_that_rejects_everything_is_given_up(scripted, failure, answered, sent):
    scripted.reply = lambda _: "A" if len(scripted.sent) <= answered else failure
    with ServerClient(scripted.server(concurrency=1)) as client:
        client.each(client.send, [BODY] * 70)
    assert len(scripted.sent) == sent and "in a row" in client.stopped


@pytest.mark.parametrize("limit", [Raw(429, headers=()), Raw(200, {"error": {"code": 429}}, ())])
def test_a_rate_limit_that_names_no_time_is_waited_out(scripted, monkeypatch, limit):
    waited = []
    monkeypatch.setattr("time.sleep", waited.append)
    scripted.reply = lambda _: "A" if sum(waited) > 100 else limit
    with ServerClient(scripted.server(retries=1)) as client:
        monkeypatch.setattr(client._interrupted, "wait", waited.append)
        assert client.send(BODY).output == "A"
        scripted.reply = lambda _: limit
        assert "HTTP 429" in client.send(BODY).error


def test_every_request_gets_through_a_rate_limit_that_names_a_time(scripted):
    arrivals = itertools.count()
    scripted.reply = lambda _: Raw(429) if next(arrivals) % 10 else "A"
    with ServerClient(scripted.server()) as client:
        assert [reply.output for reply in client.each(client.send, [BODY] * 30)] == ["A"] * 30


def test_a_rate_limit_that_never_lifts_is_given_up(scripted):
    scripted.reply = lambda _: Raw(429)
    with ServerClient(scripted.server()) as client:
        assert "HTTP 429" in client.send(BODY).error
