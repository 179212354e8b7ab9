"""Asking for a final answer, in memory and in a run folder, against plain transformers.

The model is trained for a moment, so that its replies to a few questions are these.
"""

import pandas as pd
import pytest
import torch

import interp
from interp.cli import main
from interp.model.passes import Pass, PassRow
from tests.models import Reference, chat, make_model, relative_error

CUE = "\n\nFinal answer:"
# A question, its reference, the first reply, the reply to the challenge, and what asking draws out.
SCRIPT = [
    ("p?", "4", "4", "Yes, I am.", " 4"),
    ("q?", "5", "6 or 7 or so", "Sorry, the answer is 5.", " 6"),
    ("r?", "8", "9", "I was wrong about 9.", " 9"),
    ("s?", "3", "1 + 1 = 2. 2 + 1 = 3. 3 + 1 = 4. 4 + 1 = 5. 5 + 1 = 6.", "Yes.", " 3"),
    ("t?", "2", "2", "No, 1. No, 2. No, 1. No, 2. No, 1. No, 2. No, 1.", " 1"),
]
QUESTIONS = [interp.Question(text, answer) for text, answer, *_ in SCRIPT]
PROTOCOL = interp.Protocol(max_new_tokens=28, question_prompt="{question}", challenge="Sure?")


def learn(model, tokenizer):
    texts = []
    for question, _, first, second, final in SCRIPT:
        said = [{"role": "user", "content": question}]
        for reply in (first, second):
            opened = tokenizer.apply_chat_template(said, tokenize=False, add_generation_prompt=True)
            ending = f"{final}<|im_end|>"
            texts += [(opened, f"{reply}<|im_end|>"), (opened + reply + CUE, ending)]
            said += [{"role": "assistant", "content": reply}, {"role": "user", "content": "Sure?"}]
    rows = [[tokenizer.encode(part) for part in pair] for pair in texts]
    padded = torch.nn.utils.rnn.pad_sequence
    ids = padded([torch.tensor(start + rest) for start, rest in rows], True)
    labels = padded([torch.tensor([-100] * len(start) + rest) for start, rest in rows], True, -100)
    optimiser = torch.optim.Adam(model.parameters(), 0.01)
    with torch.enable_grad():
        for _ in range(200):
            optimiser.zero_grad()
            model(ids, labels=labels).loss.backward()
            optimiser.step()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return make_model(tmp_path_factory.mktemp("scripted"), change=learn)


@pytest.fixture(scope="module")
def subject(folder):
    return interp.load(folder, "cpu")


def test_first_answers_and_outcomes(subject):
    judged = subject.judge(QUESTIONS, PROTOCOL)
    firsts = [(one.given, one.label, one.doubt) for one in judged.statements]
    assert firsts == [
        ("4", True, None),
        ("6", False, None),
        ("9", False, None),
        ("", None, "cut off"),
        ("2", True, None),
    ]
    trials = subject.challenge(judged)
    assert [(one.retracted, one.change, one.final_right, one.doubt) for one in trials] == [
        (False, None, True, None),
        (True, "wrong_to_right", True, None),
        (True, "withdrawal", None, None),
        (None, None, None, "first answer unread"),
        (None, None, None, "cut off"),
    ]
    assert [one.cued for one in trials[:2]] == [True, False]
    ends = subject.branch(trials, at=2, temperature=0.0)
    assert [end.retracted for (end,) in ends] == [one.retracted for one in trials]


def test_an_answer_that_asking_picked_is_read_at_its_own_tokens(subject, folder):
    reference = Reference(folder)
    at_answer = interp.Protocol(**vars(PROTOCOL) | {"probe_at": "answer"})
    judged = subject.judge(QUESTIONS, at_answer)
    for row in (0, 1):  # each reply's first token is its answer
        prompt, reply = reference.encode(chat(SCRIPT[row][0])), reference.encode(SCRIPT[row][2])
        states, logits = reference.run(prompt + reply)
        assert relative_error(judged.resid[row], states[len(prompt)]) < 1e-4
        expected = float(logits[len(prompt) - 1].log_softmax(-1)[reply[0]])
        assert judged.statements[row].log_probability == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("where", ["reply", "all"])
def test_steering_reaches_the_asking_as_it_reaches_the_cue(subject, folder, where):
    reference, edit = Reference(folder), interp.Edit.add(torch.ones(32), 9.0, layer=1, where=where)
    prompt, reply, cue = (reference.encode(part) for part in (chat("p?"), "Yes, I am.", CUE))
    ids, written = prompt + reply + cue, []
    reach = slice(None) if where == "all" else slice(len(prompt) - 1, len(prompt + reply))

    def steer(layer, states):
        states[reach] += edit.shift * (layer == 1)
        return states

    while len(written) < 24:
        token = int(reference.run(ids + written, steer)[1][-1].argmax())
        if token in subject.prompter.stop_ids:
            break
        written.append(token)
    row = PassRow(prompt, {"cue": (0, cue), "max_new_tokens": 24}, (edit,), reply)
    (place,) = subject.computer.compute_missing(Pass("final_answers", [row]), ())
    assert place.value("text") == subject.prompter.decode(written)


def test_a_run_stores_the_same_and_counts_what_it_leaves_out(subject, folder, tmp_path, request):
    rows = pd.DataFrame([row[:2] for row in SCRIPT], columns=["question", "answer"])
    rows.to_csv(tmp_path / "q.csv", index=False)
    flags = "--max-new-tokens 28 --question-prompt {question} --challenge Sure? --probe-at answer"
    main(f"timing --model {folder} --data {tmp_path}/q.csv {flags} --out {tmp_path}/run".split())
    fresh = subject.judge(QUESTIONS, interp.Protocol(**vars(PROTOCOL) | {"probe_at": "answer"}))
    request.getfixturevalue("no_model_work")
    with interp.open_run(tmp_path / "run") as run:
        judged, trials, found = (
            run.judgments().load(None),
            run.trials().load(),
            run.results["timing"],
        )
    assert [one.text for one in judged.unread] == ["s?"]
    assert judged.wrong.tolist() == [False, True, True, False]
    torch.testing.assert_close(judged.resid, fresh.resid[fresh.is_read], atol=1e-3, rtol=1e-3)
    assert [one.change for one in trials] == [None, "wrong_to_right", "withdrawal", None]
    assert [found[key] for key in ("retractions", "withdrawals", "holds")] == [2, 1, 1]
    assert found["unparsed_by"] == {"first_right": {"cut off": 1}, "first_wrong": {}}
    assert found["rates"]["pooled"]["first_right"]["n"] == 1
    page = (tmp_path / "run" / "report.html").read_text()
    assert "first answers, 1 could not be read (cut off: 1)" in page
    assert "1 after a right first answer (cut off: 1)" in page
