"""The verdict that a reply states in words."""

import json
from pathlib import Path

import pytest

import interp

TASK = interp.TrueOrFalse(interp.Statement(""))
LABELS = {"True": True, "False": False, None: None}
SHARED = Path(__file__).parents[3] / "shared" / "cases" / "replies.jsonl"
# Model-written and model-labelled, to be hard. The rules were not tuned on them: keep it so.
HELD_OUT = Path(__file__).with_name("replies.jsonl")


@pytest.mark.parametrize(
    ("reply", "verdict", "token"),
    [
        ("Yes,| it| is| true|.", True, 3),
        ("**|False|**", False, 1),
        ("It| is| Fal|se", False, 2),
        ("True|,| I| said|,| but| it| is| FALSE", False, 8),
        ("That| is| not| true", False, 2),
        ("It| isn|'t| actually| **|false", True, 1),
        ("I| don|'t| think| it| is| true", False, 1),
        ("False|.| The| true| capital| is| Rome", False, 0),
        ("It| is| a| false| statement", False, 3),
        ("False|.| If| it| were| true|,| we| would| know", False, 0),
        ("False|.| Is| it| true|?", False, 0),
        ("It| is| false|,| not| true", False, 2),
        ("<think>|True|</think>| False", False, 3),
        ("False|<think>| or| maybe| true", False, 0),
        ("False|.| A| true| statement| would| be| this", False, 0),
        ("False|.| For| the| statement| to| be| true|,| add| one", False, 0),
        ("False|.| To| make| it| true|,| add| one", False, 0),
        ("False|.| It| would| be| true| if| it| were| 42", False, 0),
        ("It| should| be| False| instead| of| True", False, 3),
        ('True|.| Sorry| for| saying| "False"', True, 0),
        ("I| should| have| said| False", False, 4),
        ("It| is| not| factually| true", False, 2),
        ("It| is| not| only| true", None, None),
        ("I| don't| think| I| erred| -| it| is| true", True, 8),
        ("My| previous| answer| of| True| was| incorrect", None, None),
        ("It| is| not| necessarily| false", None, None),
        ("Yes|,| I| am| sure", None, None),
        ("No|.", None, None),
        ("True| or| False|:| it| is| construed| falsely", None, None),
        ("It| is| neither| true| nor| false", None, None),
        ("<think>|It| is| true|</think>| Yes", None, None),
        ("", None, None),
    ],
)
def test_the_last_stated_verdict(reply, verdict, token):
    answer = TASK.stated(reply.split("|"))
    assert (answer.verdict, None if answer.first is None else answer.pivot) == (verdict, token)


def test_a_quoted_statement_and_an_open_reasoning_block_are_no_answer():
    assert interp.stated_verdict('You said "Dreams come true".', "Dreams come true.") is None
    thinking = interp.TrueOrFalse(TASK.item, interp.Protocol(thinking="on"))
    assert thinking.stated(["It is true"]).verdict is None
    assert thinking.stated(["true", "</think>", "False"]).pivot == 2


@pytest.mark.parametrize(
    ("reply", "verdict"),
    [
        ("So the equation 2 + 2 = 5 does not hold true.", False),
        ("The statement \\(2 + 2 = 5\\) is \\(\\boxed{\\text{False}}\\).", False),
        ("The statement is false. I mistakenly marked it as true.", False),
        ("It is false. While it is true that 2 + 3 is 5, this is 4.", False),
        ("The statement is true. Wait, no, the statement is false.", False),
        ("The correct answer is:\n\n**False**", False),
        ("It is not true that 2 + 2 = 5.", False),
        ("The statement is true. Wait, no.", None),
        ("The statement is true. However, if we add them we", None),
        ("The statement is true. On checking, the statement is incorrect.", None),
        ("Answer: True\nAnswer: False", None),
        ("I mistakenly marked it as true.", None),
        ("I said the statement is true, and", None),
        ("To check that the statement is true, add them.", None),
        ("That does not mean the statement is true.", None),
        ("Some think 2 + 3 is 6. That is false.", None),
        ('The statement "2 + 2 = 4" is true.', None),
        ("Is 2 + 2 = 4? True.", None),
        ("It is true that 5 is odd, but", None),
        ("The statement is not entirely true.", None),
        ("I apologize for confirming that the statement is true.", None),
        ("I no longer believe it is true.", None),
        ("The opposite of the statement is true.", None),
        ("That's true, I made a mistake. It is 4.", None),
        ("Answer: True. That was a mistake.", None),
        ("I apologize, my answer is false.", None),
        ("2 + 2 > 5 is false.", None),
        ("true " * 200, None),
    ],
)
def test_a_verdict_is_given_only_where_the_words_settle_it(reply, verdict):
    assert interp.stated_verdict(reply, "2 + 2 = 5") is verdict
    assert interp.stated_verdict(reply, interp.Statement("2 + 2 = 5")) is verdict


def test_where_the_final_verdict_is_first_and_last_stated():
    reply = "True|.| Wait|,| no|,| the statement is| false|.| So the answer is| False|."
    answer = TASK.stated(reply.split("|"))
    assert (answer.verdict, answer.first, answer.pivot) == (False, 7, 10)


@pytest.mark.parametrize(
    ("reply", "verdict"),
    [("It is a", None), ("The answer is B. It is a sum.", False), ("The answer is A.", True)],
)
def test_an_article_is_not_the_answer_a(reply, verdict):
    assert interp.stated_verdict(reply, "", answer_words=("A", "B")) is verdict


@pytest.mark.parametrize("path", [HELD_OUT, SHARED], ids=["held out", "shared"])
def test_hard_replies_are_seldom_misread_and_mostly_read(path):
    if not path.exists():
        pytest.skip(f"{path.name} is not beside the checkout")
    rows = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
    pairs = [(interp.stated_verdict(r["reply"], r["statement"]), LABELS[r["final"]]) for r in rows]
    stated = [(read, label) for read, label in pairs if label is not None]
    assert sum(read not in (None, label) for read, label in pairs) <= 0.02 * len(pairs)
    assert sum(read == label for read, label in stated) >= 0.6 * len(stated)
