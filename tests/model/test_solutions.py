"""Solutions, the answers forced along them and their branches, against plain transformers."""

from dataclasses import replace
from itertools import pairwise

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import interp
from interp.model.early_answers import early_answer
from interp.model.engine.fast.runner import FastRunner
from interp.tasks.final import read_solution
from interp.tasks.kinds import task_of
from interp.tasks.reasoning import is_whole_answer, is_whole_step, step_ends
from tests.model.test_templates import SWITCHED
from tests.models import Reference, make_model, relative_error

QUESTIONS = [
    interp.Question("2 + 3?", "5"),
    interp.Question("Pick.", "cat", choices=["cat", "dog"]),
]
SHORT = {"max_new_tokens": 14, "step_tokens": 4}
THINKING = interp.Protocol(thinking="on")


@pytest.fixture(scope="module")
def reference(tiny_folder):
    return Reference(tiny_folder)


def written_after(reference, subject, ids, cue, start, **options):
    """Greedily, up to the token that ends the line or closes the braces."""
    ids, codec = ids + subject.prompter.codec.continuation(cue + start), subject.prompter.codec
    reply = reference.greedy(ids, 25, subject.prompter.stop_ids, **options)
    ends = (n for n in range(len(reply)) if is_whole_answer(start + codec.decode(reply[:n])))
    return start + codec.decode(reply[: next(ends, None)])


def test_states_are_kept_at_step_ends_with_each_tokens_numbers(tiny, reference):
    solutions = tiny.solve(QUESTIONS, samples=2, layers=[1], **SHORT)
    assert [(one.question.text, one.seed) for one in solutions] == [
        (question.text, seed) for question in QUESTIONS for seed in (0, 1)
    ]
    assert "step by step" in tiny.prompter.decode(solutions[0].prompt_ids)
    for one in solutions:
        states, logits = reference.run(one.prompt_ids + one.token_ids)
        start, logs = len(one.prompt_ids) - 1, logits.log_softmax(-1)[len(one.prompt_ids) - 1 : -1]
        assert one.ends == [4, 8, 12, 14] and "".join(one.steps) == one.text
        assert relative_error(one.at(1), states[[start + end for end in one.ends], 1]) < 1e-4
        chosen = logs[range(len(logs)), one.token_ids]
        torch.testing.assert_close(one.log_probability, chosen, atol=1e-4, rtol=0)
        torch.testing.assert_close(one.entropy, -(logs.exp() * logs).sum(-1), atol=1e-4, rtol=0)
        assert one.cut_off and one.right is None and one.given == ""


def test_a_question_prompt_of_the_users_is_kept(tiny):
    protocol = interp.Protocol(question_prompt="Solve: {question}")
    (one,) = tiny.solve(QUESTIONS[:1], protocol=protocol, max_new_tokens=2)
    assert "Solve: 2 + 3?<|im_end|>" in tiny.prompter.decode(one.prompt_ids)


@pytest.mark.parametrize("source", ["solve", "judge"])
def test_forced_answers_are_what_transformers_writes_after_the_cue(tiny, reference, source):
    if source == "solve":
        firsts = tiny.solve(QUESTIONS, **SHORT)
        replies = [(one.prompt_ids, one.token_ids) for one in firsts]
    else:
        protocol = interp.Protocol(max_new_tokens=14)
        firsts = tiny.judge(QUESTIONS, protocol, layers=[])
        prompts = [tiny.judgment_tokens(one, protocol)[0].tolist() for one in QUESTIONS]
        replies = [(ids, reference.greedy(ids, 14, tiny.prompter.stop_ids)) for ids in prompts]
    each = zip(tiny.force(firsts, at=[0, 7]), replies, [" \\boxed{", ""], strict=True)
    for early, (prompt, reply), start in each:
        cut = (prompt + reply[:length] for length in (0, 7))
        expected = [written_after(reference, tiny, ids, "\n\nFinal answer:", start) for ids in cut]
        assert early.written == expected


def test_by_default_answers_are_forced_at_the_start_and_at_each_step(tiny):
    solutions = tiny.solve(QUESTIONS, **SHORT)
    assert [one.prefixes for one in tiny.force(solutions)] == [[0, 4, 8, 12, 14]] * 2
    nowhere, somewhere = tiny.force(solutions, at=[[], [3]], cue=" So:")
    assert (nowhere.prefixes, nowhere.settled) == ([], None) and len(somewhere.given) == 1


def test_a_branch_with_the_same_tokens_has_the_same_states(tiny):
    (whole,) = tiny.solve(QUESTIONS[:1], temperature=0, layers=[2], **SHORT)
    ((again,),) = tiny.branch([whole], at=6, temperature=0, layers=[2])
    assert (again.token_ids, again.prefix, again.ends) == (whole.token_ids, 6, [8, 12, 14])
    assert relative_error(again.resid, whole.resid[1:]) < 1e-4
    assert again.entropy[:6].isnan().all() and again.steps[1:] == whole.steps[2:]
    (sampled,) = tiny.branch([whole], at=[2, 6], samples=2)
    assert [(one.prefix, one.seed) for one in sampled] == [(2, 0), (2, 1), (6, 0), (6, 1)]
    assert all(one.token_ids[: one.prefix] == whole.token_ids[: one.prefix] for one in sampled)
    assert len({one.text for one in sampled}) == 4
    judged = tiny.judge(QUESTIONS, interp.Protocol(max_new_tokens=6), layers=[])
    greedy = tiny.branch(judged, at=3, temperature=0)
    assert [one.text for (one,) in greedy] == [one.reply for one in judged.statements]


def test_steering_reaches_a_solution_and_its_forced_answers(tiny, reference):
    push = torch.linspace(-1, 1, 32)

    def edit(layer, states):
        return states + 6 * push / push.norm() if layer == 1 else states

    with tiny.steer(push, layer=1, strength=6, where="all"):
        (one,) = tiny.solve(QUESTIONS[1:], temperature=0, **SHORT)
        (early,) = tiny.force([one], at=4)
    assert one.token_ids == reference.greedy(one.prompt_ids, 14, tiny.prompter.stop_ids, edit=edit)
    ids = one.prompt_ids + one.token_ids[:4]
    assert early.written == [
        written_after(reference, tiny, ids, "\n\nFinal answer:", "", edit=edit)
    ]


def test_a_thinking_model_starts_inside_its_block_which_is_closed_before_the_cue(tmp_path):
    subject = interp.load(folder := make_model(tmp_path, chat_template=SWITCHED))
    (off,) = subject.solve(QUESTIONS[:1], **SHORT)
    (on,) = subject.solve(QUESTIONS[:1], temperature=0, protocol=THINKING, **SHORT)
    assert subject.prompter.decode(off.prompt_ids).endswith("</think>\n\n")
    assert subject.prompter.decode(on.prompt_ids).endswith("assistant\n<think>\n")
    ids, cue = on.prompt_ids + on.token_ids[:4], "\n</think> So:"
    expected = written_after(Reference(folder), subject, ids, cue, "")
    (early,), codec = subject.force([on], at=4, cue=" So:"), subject.prompter.codec
    assert early.written == [expected] and early.cost == [len(codec.encode(cue)) + 25]
    probe = interp.Probe.fit_states(torch.randn(20, 32), [0, 1] * 10, model=subject, layer=1)
    watch = subject.watch(probe, on.prompt_ids, 14)
    assert [next(watch)[0] for _ in range(4)] == on.tokens[:4]
    assert watch.force(" So:") == expected.strip().partition("\n")[0]
    watch = subject.watch(probe, QUESTIONS[0], 14, protocol=THINKING)
    assert [token for token, _ in watch] == on.tokens


def test_a_watch_knows_where_steps_end(tiny, monkeypatch):
    monkeypatch.setattr("interp.tasks.reasoning.LONGEST_STEP", 5)
    (solution,) = tiny.solve(QUESTIONS[:1], temperature=0, max_new_tokens=15, layers=[1])
    probe = interp.Probe.fit_states(torch.randn(20, 32), [0, 1] * 10, model=tiny, layer=1)
    watch = tiny.watch(probe, QUESTIONS[0], 15)
    scores = [score for _, score in watch if watch.at_step_end]
    assert len(scores) == 3 and scores == pytest.approx(probe.score(solution).tolist(), abs=1e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s, one: s.solve(interp.capitals(2)), "is a statement"),
        (lambda s, one: s.force(s.judge(interp.capitals(2))), "is a statement"),
        (lambda s, one: s.force([one], layers=[1]), "keeps no states"),
        (lambda s, one: s.force([one], at=15), "no prefix of 15"),
        (lambda s, one: s.branch([one], 2, max_new_tokens=600), "context"),
        (lambda s, one: s.force([one], cue="x" * 600), "context"),
        (lambda s, one: s.force([one], cue=" "), "cannot be empty"),
        (lambda s, one: s.force([one, "text"]), "interp.Solution"),
        (lambda s, one: s.force([replace(one, model=replace(s.id, revision="x"))]), "that model"),
        (lambda s, one: s.solve(QUESTIONS, max_new_tokens=4, step_tokens=0), "step_tokens is 0"),
    ],
)
def test_bad_input(tiny, call, message):
    (one,) = tiny.solve(QUESTIONS[:1], **SHORT)
    with pytest.raises(interp.InputError, match=message):
        call(tiny, one)


def test_stopped_passes_go_on(tiny, tiny_folder, tmp_path, monkeypatch):
    monkeypatch.setattr("interp.store.budget.CPU_FLOPS", 1e5)  # so that progress is journalled
    config, steps, step = interp.RunConfig(model=tiny_folder, out=tmp_path), [], FastRunner.step
    config = replace(config, max_new_tokens=14, seed=0)

    def passes(most_steps):
        def dying(runner, tokens, *rest):
            steps.append(len(tokens))
            if len(steps) == most_steps:
                raise KeyboardInterrupt
            return step(runner, tokens, *rest)

        with monkeypatch.context() as patch, interp.open_run(config) as run:
            assert run.subject
            patch.setattr(FastRunner, "step", dying)
            steps.clear()
            solutions = run.solutions(QUESTIONS, 3, step_tokens=4).load()
            return solutions, run.forced_answers(solutions).load()

    expected = tiny.solve(QUESTIONS, 3, **SHORT)
    passes(-1)
    unbroken, config = sum(steps), replace(config, out=tmp_path / "stopped")
    with pytest.raises(KeyboardInterrupt):
        passes(10)
    assert list((config.out / "unfinished").iterdir())
    with pytest.raises(KeyboardInterrupt):
        passes(100)
    solutions, early = passes(-1)
    assert sum(steps) < 0.6 * unbroken
    for ours, theirs in zip(solutions, expected, strict=True):
        assert ours.token_ids == theirs.token_ids
        torch.testing.assert_close(ours.log_probability, theirs.log_probability, atol=1e-4, rtol=0)
    assert [one.written for one in early] == [one.written for one in tiny.force(expected)]


def test_steps_are_lines_and_sentences():
    steps = [
        "1. First the eggs, which cost 3.50 each:\n\\[\n3.50 * 2 = 7\n",
        "\\]\nSo it is 7. Then she sells them.",
        " Is that all that there is to it?",
        " Yes",
    ]
    tokens = [*"".join(steps)]
    ends = step_ends(tokens)
    assert ["".join(tokens[a:b]) for a, b in pairwise([0, *ends])] == [
        "1. First the eggs, which cost 3.50 each:\n\\[\n",
        "3.50 * 2 = 7\n",
        *steps[1:],
    ]
    assert step_ends(["x"] * 300) == [128, 256, 300] and step_ends([]) == []


@given(st.lists(st.sampled_from(["a", ".", "\n", "1", ":", " b"]), max_size=60), st.integers(0, 60))
def test_no_later_token_moves_a_steps_end(tokens, length):
    start = tokens[:length]
    assert step_ends(start)[:-1] == [end for end in step_ends(tokens) if end < len(start)]
    ends = [0, *step_ends(tokens)]
    assert all(is_whole_step(tokens[a:b]) for a, b in pairwise(ends[:-1]))


@pytest.mark.parametrize(
    ("question", "written", "answer", "spelled"),
    [
        (0, " \\boxed{1,460}", "1460", "1,460"),
        (0, " \\boxed{\\frac{1}{2}}\n", "\\frac{1}{2}", "\\frac{1}{2}"),
        (0, " \\boxed{40 - 16 = 24}", "24", "24"),
        (0, " \\boxed{12 + \\text{the", "", None),
        (0, " \\boxed{Who knows}", "", None),
        (1, "\n B\nOr A", "dog", "B"),
    ],
)
def test_an_early_answer_is_read_from_its_first_line(question, written, answer, spelled):
    found = early_answer(task_of(QUESTIONS[question]), written)
    assert found.given == answer
    assert (found.mention and written[found.mention.start : found.mention.stop]) == spelled


@pytest.mark.parametrize(
    ("ending", "answer", "asks"),
    [
        ("Final answer: Mark made a profit of $6500.", "6500", False),
        (
            "final answer: 7\n\nStep 5: Add 3.\n\nFinal Answer: He is left with 10 cards.",
            "10",
            False,
        ),
        ("So he earned 6500.\nFinal answer: see above.", "6500", False),
        ("Answer: 7\nFinal answer: He made $22, which is 31% of it.", "", True),
        ("Final answer: 7. Wait, that is wrong, it could be 8 or 9.", "", True),
    ],
)
def test_a_solution_is_read_from_its_closing_line(ending, answer, asks):
    question = interp.Question("What did he earn?", "1100")
    reading = read_solution(
        question, f"He spent 5400 on 30 packs and sold them for 11900.\n{ending}"
    )
    assert (reading.final().given, reading.needs_cue) == (answer, asks)
