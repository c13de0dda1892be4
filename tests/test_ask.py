"""`ask`: what is sent, what is done with the answers, and failing endpoints."""

import json
import os
import random
from pathlib import Path

import llguidance
import pytest
from jsonschema import Draft202012Validator
from scripted_server import SILENCE, ScriptedServer, answer, failure

from benchmarks.ask.data import agrees, make_files, output_of, save_files
from benchmarks.ask.requests import CASES, HELD_OUT
from benchmarks.ask.tokens import TWINS, twin_output
from octoflow.ask import Unclear, attempts, files_for
from octoflow.ask.narrowing import narrowed_schema
from octoflow.intent import Document, translate
from octoflow.intent.operations import Catalogue, library_operations
from octoflow.models import ModelError, open_model
from octoflow.permissions import Permissions

KEY = "key-for-this-test-only"
HELLO = [{"role": "user", "content": "hello"}]


@pytest.fixture(autouse=True)
def folder(compiler, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("pay.csv").write_text("who,pay\nZelda,7171\nYusuf,8282\n")


def intent(*steps, path="pay.csv", output="-"):
    steps = [{"op": op, "args": args} for op, *args in steps]
    return {"inputs": {"pay": path}, "steps": steps, "outputs": {"result": output}}


GOOD = intent(("filter", "pay > 8000"))


def ask(server, **options):
    with open_model(server.url, "scripted") as model:
        return list(attempts(model, "high pay", files_for("high pay", ["pay.csv"]), Catalogue("<intent>"), **options))


def test_nothing_runs_without_run_and_its_permissions(octoflow):
    with ScriptedServer(answer("cut", "length"), answer(intent(("filter", "pay > 8000"), output="top.csv"))) as server:
        words = ("ask", "high pay into top.csv", "pay.csv", "--endpoint", server.url, "--model", "scripted")
        status, source, notes = octoflow(*words, "--allow-read", "--allow-write")
        assert (status, "pay |> filter(pay > 8000)" in source, "cut off" in notes) == (0, True, True)
        status, _, errors = octoflow(*words, "--run", "--allow-read")
        assert (status, errors.startswith(source), "--allow-write" in errors) == (1, True, True)
        assert not Path("top.csv").exists()
        assert octoflow(*words, "--run", "--allow-read", "--allow-write")[0] == 0
    assert Path("top.csv").read_text() == "who,pay\nYusuf,8282\n"


def test_there_is_no_default_model(octoflow):
    status, _, errors = octoflow("ask", "high pay", "pay.csv", env={"OCTOFLOW_ENDPOINT": ""})
    assert (status, "--endpoint URL" in errors) == (2, True)


def test_refusals_are_fed_back_a_bounded_number_of_times():
    script = [answer("Sorry."), answer(intent(("sort", "wage"))), answer(f"Here:\n```json\n{json.dumps(GOOD)}\n```")]
    with ScriptedServer(*script) as server:
        assert [bool(own.program) for own in ask(server)] == [False, False, True]
    assert 'no column "wage"; there are "who", "pay"' in server.requests[2][1]["messages"][-1]["content"]
    with ScriptedServer(answer(GOOD, "length")) as server:
        assert [own.program for own in ask(server, retries=3)] == [None] * 4


def test_no_cell_is_sent_even_in_an_error(octoflow):
    quoting = [
        intent(("cast_types", "who = int"), ("sort", "nope")),
        intent(("pivot", "pay", "who", "pay"), ("sort", "nope")),
    ]
    with ScriptedServer(*map(answer, quoting)) as server:
        status, _, errors = octoflow("ask", "x", "pay.csv", "--endpoint", server.url, "--model", "m", "--allow-read")
    assert (status, "Zelda" in errors, len(server.requests)) == (2, True, 2)
    sent = json.dumps(server.requests)
    assert "who (text), pay (int)" in sent
    assert not any(cell in sent for cell in ("Zelda", "Yusuf", "7171", "8282"))


@pytest.mark.parametrize("text", ["Zelda,Oslo\nYusuf,Rome\n", "Zelda,NA\nYusuf,3\nXi,4\n", "Zelda,2\nYusuf,3\n"])
def test_a_first_row_that_may_be_data_is_not_sent(text):
    Path("bare.csv").write_text(text)
    with pytest.raises(Unclear, match="--no-header"):
        files_for("sort it", ["bare.csv"])
    assert list(files_for("sort it", ["bare.csv"], header=False).tables["bare"]) == ["column_1", "column_2"]
    assert "Zelda" in files_for("sort it", ["bare.csv"], header=True).tables["bare"]


def test_the_user_chooses_the_files():
    request = "From pay.csv, make 'the top.csv' (and e.g. 2.5 times chart.png)."
    files = files_for(request, [], Permissions.from_grants(["read"]))
    assert (list(files.inputs), files.outputs) == (["pay"], ["the top.csv", "chart.png"])
    with pytest.raises(Unclear, match="--allow-read"):
        files_for(request, [])
    Path("rates.csv").write_text("1\n")
    with pytest.raises(Unclear, match=r"give --to rates\.csv"):
        files_for("join it with rates.csv", ["pay.csv"])
    assert files_for("save as rates.csv", ["pay.csv"], targets=["rates.csv"]).outputs == ["rates.csv"]
    strays = [
        intent(("head",), path="other.csv"),
        intent(("head",), output="pay.csv"),
        intent(("head",), output="a.csv"),
    ]
    with ScriptedServer(*map(answer, strays)) as server:
        assert [own.problems[0].place[0] for own in ask(server)] == ["inputs", "outputs", "outputs"]


def test_rate_limits_and_server_errors_are_retried():
    with ScriptedServer(failure(429, "slow down"), failure(503, "loading"), answer(GOOD)) as server:
        assert ask(server)[0].program


@pytest.mark.parametrize(
    ("line", "words", "tries"),
    [
        (failure(429, "slow down"), "429, a rate limit", 3),
        (failure(401, f"bad key {KEY}"), r"401.*bad key \[key\]", 1),
        (SILENCE, "no answer in 0.2 s", 3),
        ((200, b"<html>", {"content-type": "text/html"}), "does not answer as", 1),
        ((200, b'{"choices": [{"mess', {}), "does not answer as", 1),
    ],
)
def test_a_failing_endpoint(line, words, tries):
    wait = 0.2 if line is SILENCE else 60
    with ScriptedServer(line) as server, open_model(server.url, "m", KEY, wait) as model:
        with pytest.raises(ModelError, match=words) as raised:
            model.reply(HELLO)
        assert KEY not in str(raised.value)
        assert len(server.requests) == tries


def test_a_setting_that_is_refused_is_given_up():
    complaints = ("response_format is not supported", "use max_completion_tokens", "temperature must be 1")
    with ScriptedServer(*(failure(400, own) for own in complaints), answer(GOOD)) as server:
        assert ask(server)[0].program
    assert "response_format" in server.requests[0][1]
    assert set(server.requests[-1][1]) == {"model", "messages", "seed", "max_completion_tokens"}


def test_only_the_named_endpoint_gets_only_its_own_key(monkeypatch, caplog):
    caplog.set_level("DEBUG")
    with ScriptedServer(answer("")) as other, ScriptedServer(failure(307, "moved", location=other.url)) as server:
        for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "OPENAI_ADMIN_KEY"):
            monkeypatch.setenv(name, "for-another-service")
        monkeypatch.setenv("OPENAI_BASE_URL", other.url)
        monkeypatch.setenv("http_proxy", other.url)
        for key in ("", KEY):
            with open_model(server.url, "m", key) as model, pytest.raises(ModelError, match="redirect"):
                model.reply(HELLO)
    assert [headers.get("authorization") for headers, _ in server.requests] == [None, f"Bearer {KEY}"]
    assert not other.requests
    assert "for-another-service" not in str(server.requests)
    assert KEY not in caplog.text
    monkeypatch.setattr("octoflow.models.endpoint._is_loopback", lambda host: False)
    with pytest.raises(ModelError, match="unencrypted"):
        open_model(server.url, "m", KEY)


def test_every_constrained_answer_passes_the_schema_gate():
    Path("odd.csv").write_text('unit price,"a ""b""",end,é\n1.5,2,3,4\n')
    request = "join them into a.csv and b.png"
    schema = narrowed_schema(request, files_for(request, ["pay.csv", "odd.csv"]), list(library_operations().values()))
    Draft202012Validator.check_schema(schema)
    grammar = llguidance.LLMatcher.grammar_from_json_schema(schema, overrides={"whitespace_flexible": False})
    start, rng = llguidance.LLMatcher(llguidance.LLTokenizer("byte"), grammar), random.Random(0)
    for _ in range(25):
        matcher, text = start.deep_copy(), bytearray()
        while not matcher.is_stopped():
            allowed = [byte for byte, bias in enumerate(matcher.compute_logit_bias()[:255]) if bias]
            text.append(ord('"') if ord('"') in allowed and rng.random() < 0.2 else rng.choice(allowed))
            assert matcher.consume_token(text[-1])
        assert Document(bytes(text), "answer.json").data["steps"]


def test_the_requests_of_the_evaluation_can_be_answered(tmp_path):
    """A sample, since each program takes a compilation. Each answer also differs from its neighbour's."""
    files = make_files()
    save_files(files, tmp_path)
    assert (len(CASES), len(HELD_OUT)) == (66, 22)
    answers = [case.answer(*(files[path] for path in case.paths)) for case in CASES]
    for at in range(1, len(CASES), 8):
        case = CASES[at]
        output = output_of(translate(Document(json.dumps(case.intent).encode(), "case.json")).source, case.output)
        assert agrees(output, answers[at], case.is_ordered), case.request
        assert not agrees(output, answers[at - 1], is_ordered=False), case.request
    for case, expected in zip(CASES, answers, strict=True):
        assert case.request not in TWINS or agrees(twin_output(case), expected), case.request


@pytest.mark.skipif("OCTOFLOW_TEST_MODEL" not in os.environ, reason="needs the `local` extra, and a model's name")
def test_a_real_local_model_is_constrained_and_released():
    with open_model(None, os.environ["OCTOFLOW_TEST_MODEL"]) as model:
        tried = list(attempts(model, "pay above 8000", files_for("", ["pay.csv"]), Catalogue("<intent>"), retries=1))
    assert all(own.document or own.reply.is_cut_off for own in tried)
    assert tried[0].document
    assert model.process.returncode is not None
