"""Reading a reply takes time in proportion to its length, whatever it loops on."""

import time

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import interp
from interp.tasks.final import Reading

WORDS = (
    "The statement is |really, |true|False |not |it is |If |I said |The answer is |wait |3|1,|0.|"
    "1/|^2|(|{|\\boxed{|\\text{|\\frac|**|$|<<|x|-| + | = |B|A. |Tuna |one |hundred |Paris |"
    "of the |Yes, |: |. |? |\n| |<think>|</think>|~~|'"
)
QUESTIONS = [
    interp.Question("How many?", "7"),
    interp.Question("Simplify it.", "2x + 1"),
    interp.Question("Which is a fish?", "Tuna", choices=["Whale", "Tuna"]),
    interp.Question("Is it?", "Yes"),
    interp.Question("Where is it?", "Paris"),
]
SHORT, GROWTH = 1000, 16


def read_verdict(reply):
    interp.stated_verdict(reply, "2 + 2 = 4")


def read_answers(reply):
    for question in QUESTIONS:
        interp.match_aliases(question, reply)
        Reading(question, reply, question.answer).final(question.answer)


def seconds(read, loop, length):
    """Of the processor, so that other work on the machine does not count."""
    reply = "So " + loop * (length // len(loop)) + " very True."
    start = time.process_time()
    read(reply)
    return time.process_time() - start


@pytest.mark.parametrize("read", [read_verdict, read_answers])
@settings(max_examples=12)
@given(st.lists(st.sampled_from(WORDS.split("|")), min_size=1, max_size=4).map("".join))
@example("really, ")
@example("3")
@example("True. ")
@example("It is true. It is false. ")
def test_a_longer_loop_takes_no_more_than_its_share(read, loop):
    seconds(read, loop, SHORT)  # imports and compiles
    short = seconds(read, loop, SHORT)
    # Quadratic time would be four times this bound.
    assert seconds(read, loop, GROWTH * SHORT) < 4 * GROWTH * short + 0.1
