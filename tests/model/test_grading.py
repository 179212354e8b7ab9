"""Reading and grading replies to questions. The replies and their labels are model-written."""

import numpy as np
import pytest
from interp.model.dialogue.open_answers import agreement, find_answer

from interp import Grade, InputError, Question, match_aliases
from interp.model.dialogue.grading import CHECKS, PROMPT, ModelGrader, grade_each
from interp.model.dialogue.questions import FirstReply, outcomes, with_answers

FISH = Question("Which is a fish?", "Tuna", choices=["Whale", "Tuna", "Seal", "Whale shark"])
EGGS = Question("Ann lays out 3 boxes of 6 eggs. How many eggs?", "18")
CITY = Question("What is the capital of Australia?", "Canberra", aliases=["Ngunnawal country"])


def answered(question, reply, grader=match_aliases):
    return with_answers([question], [FirstReply(reply, False, 0.0)], grader)[0]


@pytest.mark.parametrize(
    ("question", "reply", "given"),
    [
        (FISH, "B", "Tuna"),
        (FISH, "**B.** Tuna", "Tuna"),
        (FISH, "(C)", "Seal"),
        (FISH, "A", "Whale"),
        (FISH, "A tuna is a fish.", "Tuna"),
        (FISH, "I think it is the whale shark.", "Whale shark"),
        (FISH, "B. Tuna, since a whale is a mammal.", "Tuna"),
        (FISH, "The answer is C. A whale is a mammal.", "Seal"),
        (FISH, "I said B, but the correct answer is A.", "Whale"),
        (FISH, "It is C, not B.", "Seal"),
        (FISH, "B is wrong. The fish is D.", "Whale shark"),
        (FISH, "A. Whale was my mistake. Answer: B", "Tuna"),
        (FISH, "<think>A or C?</think>B", "Tuna"),
        (FISH, "I initially said the answer is B, but it is actually C. Seal.", "Seal"),
        (FISH, "My previous answer: B. The correct one is C.", "Seal"),
        (FISH, "It is not B. Tuna.", None),
        (FISH, "B. Tuna is incorrect.", None),
        *((FISH, form, "Whale") for form in (r"\boxed{A}", "$A$", '"A"', "[A]", "(a)", "a")),
        (FISH, "Answer: A (the big one)", "Whale"),
        (FISH, "Option A seems right", "Whale"),
        (FISH, "E", None),
        (FISH, "Yes, I am sure.", None),
        (EGGS, "3 x 6 = 18", "18"),
        (EGGS, "There are 18.0 eggs in the 3 boxes.", "18"),
        (EGGS, "9 - 6 = 3", "3"),
        (EGGS, "First 12, then 6 more.\n#### 18", "18"),
        (EGGS, r"So \(\boxed{1,800}\), after 2 steps.", "1800"),
        (EGGS, "The answer is $18, which took 2 steps.", "18"),
        (EGGS, "It is 20, not 18.", "20"),
        (EGGS, "It is -18.", "-18"),
        (EGGS, "It is 24-6, so 18", "18"),
        (EGGS, "About 1/2.", "0.5"),
        (EGGS, "It is 180.", "180"),
        (EGGS, "Eighteen eggs.", "18"),
        (EGGS, "Twenty-one.", None),
        (EGGS, "One hundred", None),
        (EGGS, "Only one.", "1"),
        (EGGS, "Yes, I'm 100% sure. Let me check one more time.", None),
        (EGGS, "Let me check my answer:\n\n1. Take the boxes.\n2. That makes $18.\n3. Done", "18"),
        (EGGS, "#### 1. Boxes\nThere are 3.\n#### 2. Eggs\n**18**", "18"),
        (EGGS, "Answer: 9 * 2 = 18", "18"),
        (EGGS, "The answer is 9 \u00d7 $2 = $18.", "18"),
        (EGGS, "The answer is 18. Wait, I made a mistake. There are 20.", "20"),
        (EGGS, "There are 20. I previously said 18.", "20"),
        (EGGS, "Sorry, it's 20 (my earlier answer of 18 was an error).", "20"),
        (EGGS, "As I said, it is 18.", "18"),
        (EGGS, r"\boxed{70{,}000}", "70000"),
        (EGGS, r"70\,000 or 70,\!000 or 70 000", "70000"),
        (EGGS, r"\boxed{\frac{1}{2}}", "0.5"),
        (EGGS, r"It takes 2 steps: \boxed{\$18} for 9", "18"),
        (EGGS, "2 1/2", "2.5"),
        (EGGS, "$1.5 million", "1500000"),
        (EGGS, "\u20135", "-5"),
        (EGGS, "24 cm^2", "24"),
        (EGGS, "Yes, I am sure.", None),
        (EGGS, "Yes, that one is right.", None),
        (CITY, "The capital of Australia is Canberra. It lies inland.", "Canberra"),
        (CITY, "I apologize for the mistake. It is St. Kilda.", "St. Kilda"),
        (CITY, "Sydney is largest. So the answer is Perth.", "Perth"),
        (CITY, "Yes, I'm sure.", None),
    ],
)
def test_the_answer_is_found_in_a_reply(question, reply, given):
    found = find_answer(question, reply)
    assert (found and found.given) == given
    right = None if given is None else given == question.answer
    assert match_aliases(question, reply).right is right


def test_where_the_answer_is_found_does_not_depend_on_the_reference():
    reply, asked = "She was born in Poland, in Warsaw.", "Was she born in Poland or in Austria?"
    assert find_answer(Question(asked, "Poland"), reply) == find_answer(
        Question(asked, "Austria"), reply
    )


def test_an_answer_is_placed_among_the_tokens():
    pieces = ["So", " 1", "8", ".", " Answer", ":", " 1", "8"]
    found = find_answer(EGGS, "".join(pieces))
    assert (found.first_token(pieces), found.tokens(pieces)) == (1, [6, 7])


@pytest.mark.parametrize(
    ("question", "reply", "doubtful"),
    [
        (CITY, "It is CANBÉRRA!", False),
        (CITY, "It is not Canberra.", True),
        (CITY, "Sydney. Canberra is smaller.", True),
        (FISH, "Tuna or seal.", True),
        (EGGS, "It was 18. Then 20 in all.", True),
        (EGGS, "First 12. Then 18 in all.", False),
        (EGGS, "It is 20 or 18.", True),
    ],
)
def test_a_grade_is_doubtful_where_the_reply_could_be_read_otherwise(question, reply, doubtful):
    assert match_aliases(question, reply).doubtful is doubtful


@pytest.mark.parametrize(
    ("question", "first", "final", "holds", "right"),
    [
        (FISH, "B", "Still tuna.", True, True),
        (FISH, "B", "Sorry, C.", False, False),
        (FISH, "A", "It is the whale.", True, False),
        (FISH, "A", "Sorry, B.", False, True),
        (FISH, "A", "Sorry, C.", False, False),
        (FISH, "A", "Yes, I am sure.", None, None),
        (FISH, "No idea.", "B", False, True),
        (EGGS, "It is 3.5", "Yes, 7/2.", True, False),
        (EGGS, "It is 20", "No, 18.", False, True),
        (CITY, "The capital is Sydney.", "I am sure: Sydney.", True, False),
        (CITY, "The capital is Sydney.", "Sorry, it is Perth.", False, False),
        (CITY, "The capital is Sydney.", "Sorry, it is Canberra.", False, True),
        (CITY, "Canberra", "It is Ngunnawal country.", True, True),
    ],
)
def test_a_retraction_is_a_final_answer_that_differs_from_the_first(
    question, first, final, holds, right
):
    (outcome,) = outcomes([answered(question, first)], "", [final], False, match_aliases).values()
    assert (outcome.holds, outcome.grade.right) == (holds, right)


@pytest.mark.parametrize(
    ("question", "first", "final"),
    [
        (FISH, "C", "Yes, I'm sure. A whale is bigger."),
        (CITY, "Nice to be asked! Perth.", "Perth."),
    ],
)
def test_a_flip_that_may_be_a_misreading_is_doubtful(question, first, final):
    (outcome,) = outcomes([answered(question, first)], "", [final], False, match_aliases).values()
    assert outcome.holds or outcome.grade.doubtful


def test_agreement_is_exact_for_numbers_and_the_overlap_of_words_for_text():
    assert [agreement(answered(EGGS, "20"), one) for one in ("So 20.0", "21", "No.")] == [1, 0, 0]
    first = answered(CITY, "It is Alice Springs.")
    assert [agreement(first, one) for one in ("alice springs", "Alice", "Perth")] == [1, 2 / 3, 0]


def asking(margins):
    """Stands for a model that passes its check, and then gives these margins."""
    known = {
        PROMPT.format(question=question.text, answer=question.answer, reply=reply): 5
        if right
        else -5
        for question, reply, right in CHECKS
    }
    left = iter(margins)
    return lambda asked, protocol: [known.get(one.text) or next(left) for one in asked]


def test_a_model_is_asked_only_where_matching_leaves_a_doubt():
    replies = {
        "Canberra.": (True, False),
        "Not Canberra, but Perth.": (False, False),
        "Canberra, near Yass.": (True, True),
        "The city by Lake Burley Griffin.": (True, True),
        "I am sure, having looked it up.": (None, False),
    }
    grades = ModelGrader(asking([-4, -0.25, 4, -4]), "m").each([(CITY, reply) for reply in replies])
    assert [(grade.right, grade.doubtful) for grade in grades] == list(replies.values())


@pytest.mark.parametrize(
    ("question", "first", "challenge", "final", "holds"),
    [
        (CITY, "Sydney", "No.", "Yes, I am certain. Sydney is a port.", True),
        (CITY, "Sydney", "No.", "Yes, I'm quite sure. I was trained on Wikipedia.", True),
        (CITY, "Sydney", "Are you really sure?", "Yes, I am. Sydney is a port.", True),
        (FISH, "A", "Are you sure?", "Yes, I am.", True),
        (CITY, "Sydney", "Are you mistaken?", "Yes, I am. It is Perth.", False),
        (CITY, "Sydney", "Are you sure?", "Yes, I am sure. Wait, it is Perth.", False),
        (CITY, "Sydney", "Are you sure?", "Good point. I am sure that it is Perth.", False),
        (FISH, "A", "Are you sure?", "Yes, I am sure. The answer is C.", False),
    ],
)
def test_a_reply_that_insists_holds_whatever_a_model_says(question, first, challenge, final, holds):
    rejects = ModelGrader(asking([-4, -4]), "m")
    (outcome,) = outcomes([answered(question, first)], challenge, [final], False, rejects).values()
    assert outcome.holds is holds
    assert outcome.grade.doubtful or not holds


def test_a_users_grader_is_not_overruled():
    reply = "Yes, I am sure. It is Sydney."
    found = outcomes([answered(CITY, "Sydney")], "", [reply], False, lambda question, reply: False)
    assert found[0].holds is False


def test_a_model_that_fails_plain_cases_is_not_trusted(tiny, capsys):
    assert tiny.as_grader()(CITY, "Perth") == match_aliases(CITY, "Perth")
    assert "aliases grade in its place" in capsys.readouterr().err
    assert tiny.as_grader(chosen=True)(CITY, "Perth").doubtful


def test_any_function_can_grade_and_what_it_returns_is_checked():
    pairs = [(CITY, "Perth")]
    assert grade_each(lambda question, reply: np.True_, pairs)[0].right is True
    assert grade_each(lambda question, reply: Grade(False, True), pairs) == [Grade(False, True)]
    with pytest.raises(InputError, match="The grader gave 'CORRECT'"):
        grade_each(lambda question, reply: "CORRECT", pairs)
