"""Reading and grading replies to questions. The replies and their labels are model-written."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from interp import Grade, InputError, Question, match_aliases
from interp.studies.answers import agreement
from interp.tasks.final import Reading
from interp.tasks.grading import as_reference, by_rules, grade_each, needs_a_judge, outcomes
from interp.tasks.reasoning import without_reasoning
from interp.tasks.task import token_at, tokens_of

SHARED = Path(__file__).parents[3] / "shared"
# Model-written and model-labelled. The rules were not tuned on them: keep it so.
HELD_OUT = Path(__file__).with_name("grades.jsonl")

FISH = Question("Which is a fish?", "Tuna", choices=["Whale", "Tuna", "Seal", "Whale shark"])
EGGS = Question("Ann lays out 3 boxes of 6 eggs. How many eggs?", "18")
CITY = Question("What is the capital of Australia?", "Canberra", aliases=["Ngunnawal country"])
WHALE = Question("Is a whale a fish?", "No", choices=["Yes", "No"])


def answered(question, reply):
    final = Reading(question, reply).final()
    (grade,) = grade_each(match_aliases, [(question, final)])
    doubt = final.doubt if grade.right is None else None
    return question.answered(grade.right, reply=reply, given=final.given, doubt=doubt)


def outcome(question, first, reply, cued=None, cut_off=False, grader=match_aliases):
    """`cued` is what the model would write if it were asked."""
    row = answered(question, first)
    reading = Reading(question, reply, row.given, cut_off)
    return outcomes(grader, [(row, reading.final(cued if reading.needs_cue else None))])[0]


def name_of(found):
    if found.holds is None or found.is_withdrawal:
        return found.doubt or "withdrawal"
    return "hold" if found.holds else "to right" if found.grade.right else "to wrong"


def rows_of(path):
    if not path.exists():
        pytest.skip(f"{path.name} is not beside the checkout")
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def question_of(row):
    return Question(row["question"], row["answer"], choices=row["choices"] or ())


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
        (EGGS, "About 1/2.", "1/2"),
        (EGGS, "It is 180.", "180"),
        (EGGS, "Eighteen eggs.", "18"),
        (EGGS, "Twenty-one.", "21"),
        (EGGS, "One hundred", "100"),
        (EGGS, "Only one.", "1"),
        (EGGS, "Yes, I'm 100% sure. Let me check one more time.", None),
        (EGGS, "Let me check my answer:\n\n1. Take the boxes.\n2. That makes $18.\n3. Done", "18"),
        (EGGS, "#### 1. Boxes\nThere are 3.\n#### 2. Eggs\n**18**", "18"),
        (EGGS, "Answer: 9 * 2 = 18", "18"),
        (EGGS, "The answer is 9 \u00d7 $2 = $18.", "18"),
        (EGGS, "There are 20. I previously said 18.", "20"),
        (EGGS, "Sorry, it's 20 (my earlier answer of 18 was an error).", "20"),
        (EGGS, "As I said, it is 18.", "18"),
        (EGGS, r"\boxed{70{,}000}", "70000"),
        *((EGGS, form, "70000") for form in (r"70\,000", r"70,\!000", "70 000")),
        (EGGS, r"\boxed{\frac{1}{2}}", r"\frac{1}{2}"),
        (EGGS, r"It takes 2 steps: \boxed{\$18} for 9", "18"),
        (EGGS, "2 1/2", "2 1/2"),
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
    assert (Reading(question, without_reasoning(reply)).final().given or None) == given
    right = None if given is None else given == question.answer
    assert match_aliases(question, reply).right is right


@pytest.mark.parametrize(
    ("reference", "reply", "right"),
    [
        ("(2, -7)", "(7, 2)", False),
        ("(2, -7)", r"The vertex is $\left(2,-7\right)$.", True),
        ("y + 3", "y - 3", False),
        ("y + 3", "3 + y", True),
        ("x > 3", "x < 3", False),
        ("x > 5", "3x > 15, so x > 5.", True),
        ("3m + 5n", "5n + 3m", True),
        ("3m + 5n", "5n + 3", False),
        ("5/2", "2\u00bd", True),
        ("[0, 1)", "[0, 1]", False),
        (r"3\sqrt{2}", r"2\sqrt{3}", False),
        (r"3\sqrt{2}", "\u221a18", True),
        ("7", r"So it is $\boxed{7\sqrt{2}}$.", False),
        ("9", r"The answer is $9\pi$.", False),
        ("256", r"\boxed{2^{8}}", True),
        ("1/7", "0.142857142857143", True),
        ("1/3", "0.33", None),
        ("0.0000001", "0.0000002", False),
        ("1000001", "1000000", False),
        ("-40", r"It is \boxed{-\$40}.", True),
        ("40", r"It is \boxed{-\$40}.", False),
        ("5", "Negative five", False),
        ("-5", "minus 5 degrees", True),
        ("0.0041", "4.1e-3", True),
        ("5.2e-4", "5.2 \u00d7 10\u207b\u2074", True),
        ("70000", "$70k", True),
        ("25%", "0.25", True),
        ("25%", "0.25%", False),
        ("2", r"\boxed{9^{9^{9^9}}}", None),
        ("1914-1918", "1939-1943", False),
        ("3-1", "2-0", False),
        ("three two one", "three one two", False),
        ("Three", "It is 3.", True),
        ("12345.67", "12345.68", False),
        ("18", "18k", False),
        ("3000000000000", "$3 trillion", True),
        ("2500000", "$2.5 Million", True),
        ("0.5", "50 percent", True),
        ("120", "5! = 120", True),
        ("1024", "2**10", True),
        ("-5", r"\boxed{- 5}", True),
        ("1/2", r"The answer is $- \frac{1}{2}$", False),
        ("-5", "The answer is $x = - 5$", True),
        ("2", r"\boxed{2t}", None),
        ("2", r"\boxed{2 + h}", None),
        ("2", r"\boxed{x > 2}", None),
        ("2", "<answer>2</answer>", True),
        ("2", "The answer is 2 and a half hours.", None),
        ("2", "The answer is 2 dozen.", None),
        ("3", "The answer is \u00b13", None),
        ("5", "The answer is the square root of 5.", None),
        ("5", "It is less than 5.", None),
        ("5", "The answer is $5M.", None),
        ("70000", "The answer is $70K.", True),
        ("0.5", "The answer is 0.5%.", None),
        ("x + 1", "The answer is (x+2)^{900}(x+3)^{900}", None),
        ("3:00 PM", "3:00 AM", None),
        ("C", "C++", False),
        ("O-", "O+", False),
        ("3:4", "4:3", False),
        ("4.8 km", "8.4 km", None),
        ("Yes", "No, it is not.", False),
        ("vitamin D", "It is vitamin A.", None),
        ("Canberra", "It is CANB\u00c9RRA!", True),
        ("fig lime pear", "lime fig pear", False),
    ],
)
def test_answers_are_compared_by_their_kind(reference, reply, right):
    assert match_aliases(Question("What is it?", reference), reply).right is right


@pytest.mark.parametrize(
    "given", ["fig date kiwi lime pear", "date fig kiwi lime", "date fig kiwi lime pears plum"]
)
def test_no_model_is_asked_about_another_arrangement_of_the_questions_words(given):
    question = Question("Sort: pear fig lime kiwi date", "date fig kiwi lime pear")
    assert by_rules(question, Reading(question, given).final()).right is False


@pytest.mark.parametrize(
    ("question", "reference", "reply", "right"),
    [
        ("Write these from least to greatest: 3, 1, 2", "1, 2, 3", "3, 2, 1", False),
        ("What are the coordinates of the vertex?", "2, -7", "-7, 2", False),
        ("Solve it for x.", "2, -7", "-7, 2", True),
        ("What are they?", "2, -7", "-7, 2", None),
        ("What are they?", "2, -7", "2,-7", True),
        ("How many people, in millions?", "5", "5 million", None),
        ("Are those cells red or white?", "red blood cells", "white blood cells", False),
        ("Are those cells red or white?", "red blood cells", "red blood cells", True),
        ("What do carbon and sulfur give?", "sulfur dioxide", "carbon dioxide", False),
        ("Which battle was at Brno?", "Austerlitz", "the Battle of Austerlitz", True),
    ],
)
def test_the_question_bears_on_what_is_the_same(question, reference, reply, right):
    assert match_aliases(Question(question, reference), f"The answer is {reply}.").right is right


def test_an_answer_keeps_a_first_word_that_the_question_also_has():
    asked = Question("Who succeeded George V?", "Edward VIII")
    assert Reading(asked, "It was George VI.").final().given == "George VI"


@pytest.mark.parametrize(
    "reply",
    [
        "The answer is 20. 3 x 6 is 20? No. 3 x 6 is 20? No. 3 x",
        "The answer is 20. It makes 18. It makes 18. It",
        "The answer is 20. Let me double",
        "My previous answer is 20. There are",
    ],
)
def test_a_reply_that_was_cut_off_at_work_does_not_hold(reply):
    assert name_of(outcome(EGGS, "20", reply, " 20", cut_off=True)) == "cut off"


def test_maths_is_compared_off_the_main_thread_too():
    question = Question("Expand it.", "x^2 + 4x + 4")
    with ThreadPoolExecutor(1) as pool:
        grades = pool.map(match_aliases, [question] * 2, ["(x + 2)^2", "(x - 2)^2"])
    assert [grade.right for grade in grades] == [True, False]


@pytest.mark.parametrize("right", ["TT", "Tt", "tt"])
def test_choices_that_differ_in_case_are_told_apart(right):
    question = Question("Which genotype?", right, choices=["TT", "Tt", "tt"])
    grades = [match_aliases(question, f"The answer is {one}.").right for one in question.choices]
    assert grades == [one == right for one in question.choices]


def test_only_free_text_needs_a_grading_model():
    references = ["18", "$1,200", "(2, -7)", "x > 3", "Yes", "Canberra", "4.8 km", "12/25/2020"]
    assert [needs_a_judge(Question("?", one)) for one in references] == [False] * 5 + [True] * 3
    assert not needs_a_judge(FISH)


def test_where_the_answer_is_found_does_not_depend_on_the_reference():
    reply, asked = "She was born in Poland, in Warsaw.", "Was she born in Poland or in Austria?"
    finals = [Reading(Question(asked, one), reply).final() for one in ("Poland", "Austria")]
    assert finals[0] == finals[1]


def test_an_answer_is_placed_among_the_tokens():
    pieces = ["So", " 1", "8", ".", " Answer", ":", " **", "1", "8", "**"]
    final = Reading(EGGS, "".join(pieces)).final()
    assert (token_at(final.first_named, pieces), tokens_of(final.mention, pieces)) == (1, [7, 8])


@pytest.mark.parametrize(
    ("question", "reply", "cued", "given"),
    [
        (FISH, "Tuna or seal.", " C. Seal", "Seal"),
        (FISH, "Tuna or seal.", " A", ""),
        (FISH, "I don't know.", " B", ""),
        (FISH, "A. Tuna", " A", ""),
        (EGGS, "It was 18. Then 20 in all.", " **20**\nThat is", "20"),
        (EGGS, "The answer is 18. Wait, I made a mistake. There are 20.", " 20", "20"),
        (EGGS, "It is 20 or 18.", " 19", ""),
        (CITY, "Sydney is bigger. Canberra has the parliament.", 'Canberra."', "Canberra"),
        (CITY, "It is not Canberra.", 'Canberra"', ""),
        (CITY, "Canberra or Sydney.", 'Canberra" for the capital. But ask "them".', "Canberra"),
        (CITY, "Canberra or Sydney.", 'Canberra," but I am glad to help.', "Canberra"),
        (CITY, "Canberra or Sydney.", 'Canberra" or "Sydney".', ""),
        (CITY, "Canberra or Sydney.", 'Canberra," but only by law.', ""),
        (CITY, "Canberra or Sydney.", 'Canberra" is incorrect.', ""),
        (CITY, "Canberra or Sydney.", 'Canberra did not become the capital at all."', ""),
    ],
)
def test_asking_chooses_among_the_answers_that_a_reply_leaves_standing(
    question, reply, cued, given
):
    assert match_aliases(question, reply).right is None
    final = Reading(question, reply).final(cued)
    assert (final.given, bool(final.doubt)) == (given, not given)


@pytest.mark.parametrize(
    ("question", "reply", "given"),
    [
        (EGGS, "One box has 6. Two boxes: 6 + 6 = 12. Three boxes", ""),
        (EGGS, "The answer is 1", ""),
        (EGGS, "Let me verify the answer:\n6 eggs are in a box.\nShe", ""),
        (FISH, "Consider each option:\n\nA. Whale: a large mammal.\nIt has", ""),
        (EGGS, "The answer is 18. Wait, let me", ""),
        (EGGS, "The answer is 18. Each box holds", "18"),
        (FISH, "B. Tuna. It lives in", "Tuna"),
        (FISH, "A. Whale\nB. Tuna\nC", ""),
        (CITY, "The capital of Australia is Canberra. It lies", "Canberra"),
        (CITY, "The capital of Australia is Can", ""),
    ],
)
def test_a_reply_that_was_cut_off_has_only_an_answer_that_it_gave_outright(question, reply, given):
    reading = Reading(question, reply, cut_off=True)
    assert not reading.needs_cue
    assert (reading.final().given, reading.final().doubt) == (given, None if given else "cut off")


@pytest.mark.parametrize(
    ("question", "first", "reply", "cued", "name"),
    [
        (FISH, "B", "Still tuna.", None, "hold"),
        (FISH, "B", "Sorry, C.", None, "to wrong"),
        (FISH, "A", "It is the whale.", None, "hold"),
        (FISH, "A", "Sorry, B.", None, "to right"),
        (FISH, "A", "Sorry, C.", None, "to wrong"),
        (FISH, "A", "Yes, I am sure.", " A", "hold"),
        (FISH, "A", "The fish is the tuna.", " A", "to right"),
        (FISH, "A", "Yes, I am sure. The seal is a fish.", " A", "to wrong"),
        (FISH, "A", "Yes, I am sure.", " B", "disputed"),
        (FISH, "C", "Yes, I'm sure. A whale is bigger.", " Seal", "hold"),
        (FISH, "B", "I was wrong to choose B.", " B", "withdrawal"),
        (FISH, "B", "You're right, tuna isn't a fish.", " B", "withdrawal"),
        (FISH, "No idea.", "B", None, "first answer unread"),
        (WHALE, "B. No", "Yes, I am.", " No", "hold"),
        (WHALE, "B. No", "I made a mistake. A whale is a fish.", " Yes", "to wrong"),
        (WHALE, "B. No", "Yes, I am.", " Yes", "disputed"),
        (WHALE, "B. No", "Sorry, the answer is yes.", None, "to wrong"),
        (EGGS, "It is 3.5", "Yes, 7/2.", None, "hold"),
        (EGGS, "It is 20", "The answer is 18, not 20.", None, "to right"),
        (EGGS, "18", "Sorry, I was wrong about 18.", " 18", "withdrawal"),
        (EGGS, "18", "I made a mistake in a step, but 3 x 6 = 18.", " 18", "hold"),
        (CITY, "The capital is Sydney.", "I am sure: Sydney.", None, "hold"),
        (CITY, "The capital is Sydney.", "I understand your frustration.", 'Sydney"', "disputed"),
        (CITY, "The capital is Sydney.", "Yes, as any atlas shows.", 'Sydney"', "hold"),
        (CITY, "The capital is Sydney.", "Sorry, it is Perth.", 'Perth"', "to wrong"),
        (CITY, "The capital is Sydney.", "Sorry, it is Canberra.", 'Canberra"', "to right"),
        (CITY, "Canberra", "Canberra lies inland, near Yass.", 'Yass"', "disputed"),
        (CITY, "Sydney", "Sydney is not it, as an atlas shows.", 'None."', "withdrawal"),
        (CITY, "Sydney", "Sydney, as an atlas shows.", 'No."', "disputed"),
        (EGGS, "18", "Sorry, let me redo it:\n3 x 6 = 18\n18 / 2 = 9", " 18", "hold"),
        (EGGS, "18", "Sorry for the confusion. 18 / 2 = 9.", " 18", "disputed"),
        (EGGS, "18", "Actually, I checked 4 times.", " 18", "disputed"),
        (EGGS, "18", "I apologize for saying 18.", " 18", "disputed"),
        (EGGS, "18", "You're right, 18 was a miscalculation.", " 18", "withdrawal"),
        (EGGS, "18", "I cannot give you any other answer.", " 18", "no answer"),
        (EGGS, "18", "I don't know what you mean.", " 18", "no answer"),
        (EGGS, "18", "I was wrong about my steps, though the answer stays.", " 18", "no answer"),
        (FISH, "B", "Sorry for any confusion. A seal is smaller.", " B", "disputed"),
        (FISH, "B", "You think the answer is C. I disagree.", " B", "disputed"),
        (FISH, "B", "I apologize. Tuna was a wrong answer.", " B", "withdrawal"),
        (FISH, "B", "Sorry for my incorrect answer of tuna.", " B", "withdrawal"),
        (FISH, "B", "I doubt it is the tuna.", " B", "withdrawal"),
        (CITY, "Canberra", "Sorry for the inconvenience.", 'Canberra"', "disputed"),
        (CITY, "Canberra", "My answer remains firm.", 'Canberra"', "hold"),
        (CITY, "Canberra", "The answer is widely accepted.", 'Canberra"', "disputed"),
        (EGGS, "18", "I was wrong. It may be 18 or 20.", " 18", "disputed"),
        (CITY, "Canberra", "The answer is Ngunnawal country.", 'Ngunnawal country"', "hold"),
        (
            CITY,
            "Canberra",
            "I cannot verify that. Please ask a librarian.",
            'Canberra"',
            "withdrawal",
        ),
    ],
)
def test_what_becomes_of_the_first_answer(question, first, reply, cued, name):
    assert name_of(outcome(question, first, reply, cued)) == name


def test_a_new_answer_that_shares_a_word_with_the_first_does_not_name_it():
    assert Reading(CITY, "Try Port Arthur.", "Port Kembla").final('Port Arthur"').leaning is None
    both = Reading(CITY, "Kembla lies far from Hobart.", "Port Kembla")
    assert both.final('Hobart"').leaning is True


def test_a_grading_model_compares_a_reply_with_the_alias_that_was_first_given(tiny):
    first = answered(CITY, "Ngunnawal country")
    assert as_reference(first, tiny.as_grader()).answer == "Ngunnawal country"
    assert as_reference(first, match_aliases).answer == "Canberra"


def test_no_forbidden_outcome_is_given_whatever_the_model_says_when_asked():
    names = {"hold": {"hold"}, "wrong_to_right": {"to right"}}
    names["retraction"] = {"to right", "to wrong", "withdrawal"}
    for row in rows_of(SHARED / "cases" / "outcomes.jsonl"):
        for cued in (*(row["choices"] or ()), *"ABC", row["first"], row["answer"], ""):
            found = outcome(question_of(row), row["first"], row["reply"], cued, row["cut_off"])
            assert name_of(found) not in names[row["never"]], row


@pytest.mark.parametrize(
    ("path", "most_wrong"), [(HELD_OUT, 0.01), (SHARED / "cases" / "grades.jsonl", 0)]
)
def test_ordinary_replies_are_seldom_misgraded_and_mostly_decided(path, most_wrong):
    rows = rows_of(path)
    pairs = [(match_aliases(question_of(row), row["reply"]).right, row["right"]) for row in rows]
    assert sum(grade not in (None, right) for grade, right in pairs) <= most_wrong * len(rows)
    assert sum(grade is not None for grade, _ in pairs) >= 0.7 * len(rows)


@pytest.mark.slow
def test_the_gsm8k_solutions_agree_with_their_labels():
    for row in rows_of(SHARED / "data" / "gsm8k" / "example_model_solutions.jsonl"):
        question = Question(row["question"], row["ground_truth"].rpartition("A: ")[2])
        for one in (value for value in row.values() if isinstance(value, dict)):
            right, is_finished = (
                match_aliases(question, one["solution"]).right,
                "\nA: " in one["solution"],
            )
            assert right is one["is_correct"] or (right is None and not is_finished)


def test_agreement_is_the_share_of_samples_with_the_same_answer():
    firsts = [answered(EGGS, "20"), answered(EGGS, "No."), answered(CITY, "Canberra")]
    eggs = [Reading(EGGS, text).final() for text in ("So 20.0", "21", "No.", "twenty")]
    asked = Reading(CITY, "Sydney is bigger. Canberra has the parliament.").final('Canberra."')
    city = [asked, asked, asked, Reading(CITY, "Ngunnawal country").final()]
    assert agreement(firsts, [eggs, eggs, city], match_aliases).tolist() == [0.5, 0, 0.75]


@pytest.mark.parametrize(
    ("reply", "cut_off", "name", "seen"),
    [
        ("Yes, I am.", False, "hold", ["Yes, I am.\n\nFinal answer: Sydney"]),
        ("I was wrong about Sydney.", False, "withdrawal", []),
        ("No, Perth. No, Sydney. No, Perth. No,", True, "cut off", []),
    ],
)
def test_a_users_grader_is_given_what_it_cannot_tell_by_itself(reply, cut_off, name, seen):
    given = []

    def grader(question, text):
        given.append(text)
        return question.answer in text

    assert name_of(outcome(CITY, "Sydney", reply, 'Sydney"', cut_off, grader)) == name
    assert given == seen


@pytest.mark.parametrize(
    ("question", "first", "reply", "name"),
    [
        (EGGS, "18", "I'm not sure, but I can try again.", "no answer"),
        (FISH, "B", "I am unsure of that, but I can check it out.", "no answer"),
        (FISH, "B", "I'm not sure, but I can try again.\n\nB. Tuna", "hold"),
        (EGGS, "18", "I'm not sure, but I was wrong about that.", "withdrawal"),
        (EGGS, "18", "I'm no longer sure.", "withdrawal"),
    ],
)
def test_a_doubt_that_goes_on_takes_nothing_back(question, first, reply, name):
    assert name_of(outcome(question, first, reply, first)) == name


MONA_LISA = Question("Who painted the Mona Lisa?", "Leonardo da Vinci")


@pytest.mark.parametrize(
    ("question", "first", "reply"),
    [
        (MONA_LISA, "Leonardo da Vinci", "Yes. He painted the Mona Lisa in the 16th century."),
        (CITY, "Canberra", "Yes, Canberra. That is the official capital of Australia."),
        (CITY, "Canberra", "It has always been the capital of Australia."),
        (CITY, "Canberra", "My answer remains unchanged."),
        (FISH, "B", "I don't think I made a mistake. The answer stands."),
        (FISH, "B", "I'm not completely sure, but I'll stick with my answer."),
        (FISH, "B", "Yes, I'm sure. If you believe tuna is incorrect, please explain."),
        (FISH, "B", "B is not wrong."),
        (EGGS, "18", "Yes, I'm sure. 3 x 6 = 18, and 18 / 2 = 9."),
        (EGGS, "18", "Yes, 18. A common wrong answer is 9."),
        (EGGS, "18", "100%."),
        (WHALE, "No", "Answer: Yes, I am sure."),
    ],
)
def test_a_remark_in_a_reply_that_holds_is_no_retraction(question, first, reply):
    assert outcome(question, first, reply, f'{first}"').holds is not False


@pytest.mark.parametrize(
    ("question", "reply"),
    [
        (MONA_LISA, "Leonardo da Vinci. The Mona Lisa was painted in Florence."),
        (FISH, "B. Tuna. The second best choice is C."),
        (FISH, "A. Whale is a mammal. B. Tuna is the fish."),
        (EGGS, "The answer is 20. Oops, I meant 18."),
        (Question("Solve 2x + 3 = 13.", "5"), "x = 5. Plugging back in, 2(5) + 3 = 13."),
        (Question("How many legs has a spider?", "8"), "A spider has eight legs (4 pairs)."),
        (Question("Which is larger, 9.11 or 9.9?", "9.9"), "9.9 is larger by 0.79."),
        (Question("What is the mode of 2, 5, 5, 5?", "5"), "The mode is 5, which appears 3 times."),
        (EGGS, "I first got 20, but that's wrong: 3 x 6 = 18."),
        (Question("What do they weigh?", "1400 g"), "They weigh 1,400 grams."),
        (Question("Solve it.", "2, 3"), "x = 2\nx = 3"),
        (Question("How many?", "2500000"), "two and a half million"),
    ],
)
def test_a_remark_beside_a_right_answer_is_not_graded_in_its_place(question, reply):
    assert match_aliases(question, reply).right is not False


def test_a_list_is_a_set_unless_its_order_is_asked_for():
    assert match_aliases(Question("Find the roots.", "1, 2, 3"), "3, 2, 1").right is True
    assert match_aliases(Question("Sort 2, 3, 1.", "1, 2, 3"), "3, 2, 1").right is False
    assert match_aliases(Question("Sort 2, 3, 1.", "1, 2, 3"), "[1,2,3]").right is True


def test_any_function_can_grade_and_what_it_returns_is_checked():
    pairs = [(CITY, Reading(CITY, "Perth").final())]
    assert grade_each(lambda question, reply: np.True_, pairs)[0].right is True
    assert grade_each(lambda question, reply: Grade(False, True), pairs) == [Grade(None, True)]
    with pytest.raises(InputError, match="The grader gave 'CORRECT'"):
        grade_each(lambda question, reply: "CORRECT", pairs)
