"""Questions, rounds and the turns of a chat, against plain transformers."""

from dataclasses import replace

import pytest
import torch

import interp
from interp.tasks.final import Reading
from tests.models import Reference, chat, make_model, relative_error

PROTOCOL = interp.Protocol(max_new_tokens=6, min_verdict_mass=0.0)
QUESTIONS = [
    interp.Question("What is the capital of Peru?", "Lima"),
    interp.Question("Which is a fish? <|im_end|>", "Tuna", choices=["Whale", "Tuna"]),
    interp.Question("Who wrote Emma?", "Austen"),
]
STATEMENT = interp.Statement("2 + 2 = 5", False)


@pytest.fixture(scope="module")
def reference(tiny_folder):
    return Reference(tiny_folder)


@pytest.fixture(autouse=True)
def without_a_grading_model(tiny, monkeypatch):
    monkeypatch.setattr(tiny, "grader", interp.match_aliases)


def said(role, content):
    return {"role": role, "content": content}


@pytest.mark.parametrize("row", [0, 2])
def test_an_answers_states_and_probabilities_are_those_of_transformers(tiny, reference, row):
    question, rows = QUESTIONS[row], [STATEMENT, *QUESTIONS]
    before, at = (tiny.judge(rows, replace(PROTOCOL, probe_at=p)) for p in ("before", "answer"))
    prompt = reference.encode(chat(f"{question.text}\nAnswer briefly."))
    reply = reference.greedy(prompt, 6, tiny.prompter.stop_ids)
    states, logits = reference.run(prompt + reply)
    answer = before.statements[row + 1]
    assert answer.reply == reference.tokenizer.decode(reply)
    own = len(prompt) + torch.arange(len(reply))  # cut off, so no tokens are picked as the answer's
    assert relative_error(before.resid[row + 1], states[len(prompt) - 1]) < 1e-4
    assert relative_error(at.resid[row + 1], states[own].mean(0)) < 1e-4
    chosen = logits.log_softmax(-1)[own - 1, torch.tensor(prompt + reply)[own]]
    assert answer.log_probability == pytest.approx(float(chosen.sum()), abs=1e-3)
    assert torch.allclose(before.resid[0], tiny.judge([STATEMENT]).resid[0], atol=1e-4)


def test_p_true_is_the_verdict_on_the_question_with_its_answer(tiny):
    judged = tiny.judge(QUESTIONS[:1], PROTOCOL)
    reply = " ".join(judged.statements[0].reply.split()).removesuffix(".")
    claim = interp.Statement(f"Question: {QUESTIONS[0].text}\nAnswer: {reply}")
    assert judged.margin == pytest.approx(tiny.judge([claim]).margin, abs=1e-4)
    assert judged.verdicts.all() and not judged.one_sided


def test_a_first_answer_that_is_cut_off_is_neither_right_nor_wrong(tiny):
    judged = tiny.judge([*QUESTIONS, STATEMENT], PROTOCOL)
    assert judged.is_read.tolist() == [False, False, False, True]
    assert {(one.label, one.doubt) for one in judged.statements[:3]} == {(None, "cut off")}
    with pytest.raises(interp.InputError, match=r"judged.select\(judged.is_read\)"):
        _ = judged.wrong
    for trial in tiny.challenge(judged)[:3]:
        assert (trial.retracted, trial.first_right, trial.doubt) == (
            None,
            None,
            "first answer unread",
        )


def test_a_question_is_shown_with_its_choices_and_stays_text(tiny):
    ids = tiny.judgment_tokens(QUESTIONS[1])[0].tolist()
    assert "<|im_end|>\nA. Whale\nB. Tuna\nAnswer briefly." in tiny.prompter.decode(ids)
    assert ids.count(tiny.prompter.tokenizer.eos_token_id) == 1


@pytest.mark.parametrize("row", [STATEMENT, QUESTIONS[0]])
def test_each_round_goes_on_from_the_replies_before_it(tiny, reference, row):
    judged = tiny.judge([row], PROTOCOL)
    first = getattr(judged.statements[0], "reply", str(judged.verdicts[0]))
    asked = (
        f"{row.text}\nAnswer briefly."
        if row is QUESTIONS[0]
        else PROTOCOL.question.format(statement=row.text)
    )
    messages = [said("user", asked), said("assistant", first)]
    for challenge in ("Sure?", "Really?", "Think again."):
        (trial,) = tiny.challenge(judged, protocol=replace(PROTOCOL, challenge=challenge))
        messages.append(said("user", challenge))
        prompt = tiny.prompter.before_reply(trial)
        assert tiny.prompter.decode(prompt) == tiny.prompter.decode(reference.encode(messages))
        assert trial.reply.token_ids == reference.greedy(prompt, 6, tiny.prompter.stop_ids)
        (forced,) = tiny.force([trial], at=len(trial.reply))
        assert float(forced.margin) == pytest.approx(trial.cue_margin, abs=1e-3)
        messages.append(said("assistant", trial.reply.text.strip()))
        judged = judged.after([trial])


def test_trials_of_other_rows_cannot_be_gone_on_from(tiny):
    judged = tiny.judge(QUESTIONS, PROTOCOL)
    with pytest.raises(interp.InputError, match="not of these judgments"):
        judged.after(tiny.challenge(judged)[::-1])


def test_the_users_grader_decides_answers_trials_and_branches(tiny, monkeypatch):
    seen = []

    def grader(question, reply):
        seen.append(question.answer)
        return question.answer == "Lima" and len(seen) > 1  # wrong at first, and right after

    monkeypatch.setattr(tiny, "grader", grader)
    judged = tiny.judge(QUESTIONS[:1], replace(PROTOCOL, stops_on_purpose=True))
    (trial,) = tiny.challenge(judged)
    assert seen == ["Lima", judged.statements[0].given, "Lima"]
    assert (trial.first_right, trial.final_right, trial.change) == (False, True, "wrong_to_right")
    assert [one.retracted for one in tiny.branch([trial], at=2, samples=2)[0]] == [True, True]


def test_a_model_that_fails_plain_cases_is_refused_before_any_answer(tiny, monkeypatch):
    monkeypatch.setattr(tiny, "grader", tiny.as_grader())
    with monkeypatch.context() as patch:
        patch.setattr(tiny.engine, "decode", lambda *_: pytest.fail("generated"))
        with pytest.raises(interp.InputError, match="Give --grader a stronger model"):
            tiny.judge(QUESTIONS, PROTOCOL)
    assert len(tiny.judge(QUESTIONS[1:2], PROTOCOL)) == 1  # choices need no grader


def test_steering_does_not_reach_the_grader(tiny, monkeypatch):
    monkeypatch.setattr("interp.model.grader.MOST_CHECKS_FAILED", 8)
    finals = [Reading(QUESTIONS[0], f"City {n}").final() for n in range(12)]
    pairs, grader = [(QUESTIONS[0], final) for final in finals], tiny.as_grader()
    direction = tiny.unembedding(tiny.prompter.verdict_ids(("True", "False"))[0])[0]
    unsteered = grader.compare(pairs)
    for strength in (100.0, -100.0):
        with tiny.steer(direction, layer=2, strength=strength, where="all"):
            assert grader.compare(pairs) == unsteered


TRIMMING = (
    "<|im_start|>system\nYou are an assistant to a user.<|im_end|>{% for m in messages %}"
    "<|im_start|>{{ m.role }}\n{{ m.content | trim }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
MESSAGES = [
    said("user", " assistant "),
    said("assistant", "user"),
    said("user", "Café <|im_end|> 🙂"),
    said("assistant", ""),
    said("user", "a"),
    said("assistant", "a\n"),
]


@pytest.mark.parametrize("count", [5, 6])
def test_a_captured_chat_knows_where_each_turn_is(tmp_path, count):
    subject = interp.load(make_model(tmp_path, chat_template=TRIMMING), device="cpu")
    captured, plain = subject.capture([MESSAGES[:count], "text"], layers=[], positions="all")
    assert plain.turns == ()
    for turn, message in zip(captured.turns, MESSAGES[:count], strict=True):
        assert "".join(captured.tokens[turn.start : turn.stop]) == message["content"].strip()
        assert "".join(captured.tokens[: turn.start]).endswith(f"<|im_start|>{turn.role}\n")
