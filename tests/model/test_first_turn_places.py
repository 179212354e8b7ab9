"""The first turn's named places, its log-probabilities, and edits aimed at one token, against
plain transformers."""

from dataclasses import replace

import pytest
import torch
import transformers

import interp
from interp.model.engine import engine
from interp.model.prompter import MOST_SCORED_TOKENS, Marks, Prompter
from tests.models import CHATML, Reference, chat, make_model, relative_error

TEXTS = ["2 + 2 = 4", "2 + 2 = 41", "The capital of Peru is Lima.", "True", "Tokyo is 東京"]
STATEMENTS = [interp.Statement(text, True) for text in TEXTS]
QUESTION = interp.Question("Which is a fish?", "Tuna", choices=["Whale", "Tuna"])
SHORT = interp.Protocol(max_new_tokens=3, min_verdict_mass=0.0)
SHOUTING = CHATML.replace("m.content", "m.content | upper")


@pytest.fixture(scope="module")
def reference(tiny_folder):
    return Reference(tiny_folder)


@pytest.fixture(scope="module", params=["fast", "stock", "uncached"])
def subject(request, tiny_folder):
    subject = interp.load(tiny_folder, "cpu")
    if request.param == "stock":
        subject.model.add_hook("hook_embed", lambda value, hook: None)
    if request.param == "uncached":
        subject.engine.longest_batched = 0
    return subject


def at(place):
    return replace(SHORT, probe_at=place)


def prompt_of(reference, statement):
    """Its ids, and the position of the token that closes the user's turn."""
    ids = reference.encode(chat(SHORT.question.replace("{statement}", statement.text)))
    return ids, ids.index(reference.tokenizer.eos_token_id)


@pytest.mark.parametrize("most_tokens", [1024, 12])
def test_each_place_and_log_probability_is_that_of_transformers(
    subject, reference, most_tokens, monkeypatch
):
    monkeypatch.setattr(engine, "MOST_TOKENS_ON_A_CPU", most_tokens)  # so that trees go on
    judged = {
        place: subject.judge(STATEMENTS, at(place)) for place in ("item", "turn_end", "before")
    }
    for row, statement in enumerate(STATEMENTS):
        ids, end = prompt_of(reference, statement)
        states, logits = reference.run(ids)
        for place, position in {"item": end - 1, "turn_end": end, "before": -1}.items():
            assert relative_error(judged[place].resid[row], states[position]) < 1e-4
        each = logits[:-1].log_softmax(-1)[range(len(ids) - 1), ids[1:]][: end - 1]
        whole = len(reference.encode(statement.text))
        word = (
            len(reference.encode(" " + statement.text.split()[-1])) if " " in statement.text else 1
        )
        for own in judged.values():
            assert abs(own.log_probability[row] - each[-whole:].sum()) < 1e-3
            # The space before a word is part of its first token only where the two are merged.
            expected = [each[-count:].sum() for count in (word, max(word - 1, 1))]
            assert min(abs(own.last_word_log_probability[row] - one) for one in expected) < 1e-3


def test_marks_lie_on_the_item_and_its_last_word(tiny):
    protocol = interp.Protocol(question="Judge this: {statement}\nTrue or False?")
    statement = interp.Statement("7 x 6 = 42 .")
    ids, marks = (
        tiny.prompter.judgment(statement, protocol),
        tiny.prompter.marks(statement, protocol),
    )
    assert tiny.prompter.decode([ids[one] for one in marks.scored]).strip() == "7 x 6 = 42 ."
    assert tiny.prompter.decode(ids[marks.last_word : marks.item + 1]).strip() == "42 ."
    assert tiny.prompter.decode([ids[marks.turn_end]]) == "<|im_end|>"
    long = interp.Statement("7 " * 100)
    assert len(tiny.prompter.marks(long, protocol).scored) == MOST_SCORED_TOKENS


def test_a_tokenizer_that_gives_no_offsets_still_gives_the_first_turn():
    prompter = Prompter(transformers.ByT5Tokenizer(chat_template=CHATML), "bytes", 512)
    assert (
        prompter.judgment(STATEMENTS[0], SHORT) and prompter.marks(STATEMENTS[0], SHORT) == Marks()
    )


def test_a_questions_places_are_in_its_own_prompt(tiny, reference):
    ids = reference.encode(chat(f"{QUESTION.as_asked}\nAnswer briefly."))
    states, end = reference.run(ids)[0], ids.index(reference.tokenizer.eos_token_id)
    item = end - 1 - len(reference.encode("\nAnswer briefly."))
    for place, position in (("item", item), ("turn_end", end)):
        judged = tiny.judge([STATEMENTS[0], QUESTION], at(place))
        assert relative_error(judged.resid[1], states[position]) < 1e-4
        assert judged.log_probability[1] == pytest.approx(judged.statements[1].log_probability)


def test_all_places_come_from_one_pass(tiny_folder, tmp_path, passes):
    with interp.open_run(interp.RunConfig(model=tiny_folder, out=tmp_path, device="cpu")) as run:
        run.judgments(STATEMENTS)
        before = len(passes)
        for place in ("item", "turn_end"):
            stored = run.judgments(STATEMENTS, at(place)).load(None)
            assert len(passes) == before
    fresh = interp.load(tiny_folder, "cpu").judge(STATEMENTS, at("turn_end"))
    assert relative_error(stored.resid, fresh.resid) < 1e-4


def test_judgments_stored_without_places_serve_until_one_is_needed(
    tiny, tiny_folder, tmp_path, passes, monkeypatch
):
    config = interp.RunConfig(model=tiny_folder, out=tmp_path, device="cpu")
    with monkeypatch.context() as patch, interp.open_run(config) as run:
        patch.setattr(Prompter, "marks", lambda *_: Marks())
        margin = run.judgments(STATEMENTS).record.margin
    with interp.open_run(config) as run:
        passes.clear()
        assert run.judgments(STATEMENTS).record.log_probability.isnan().all() and not passes
        stored = run.judgments(STATEMENTS, at("item")).load(None)
    fresh = tiny.judge(STATEMENTS, at("item"))
    assert torch.equal(stored.margin, margin) and relative_error(stored.resid, fresh.resid) < 1e-4
    assert torch.allclose(stored.log_probability, fresh.log_probability, atol=1e-3)


def test_a_place_that_a_template_hides_is_refused_and_the_verdict_is_not(tmp_path):
    subject = interp.load(make_model(tmp_path, chat_template=SHOUTING), "cpu")
    lima = STATEMENTS[2:3]
    assert subject.judge(lima).margin.isfinite().all()
    for place in ("item", "turn_end"):
        with pytest.raises(
            interp.InputError, match=f"{place}' cannot be found.*another place: before"
        ):
            subject.judge(lima, at(place))
    aimed = subject.steer(torch.ones(32), 1, 1.0, where="item")
    with pytest.raises(interp.InputError, match="cannot be found"), aimed:
        subject.judge(lima)


@pytest.mark.parametrize("place, offset", [("item", -1), ("turn_end", 0)])
def test_a_patch_replaces_one_state_in_both_turns(subject, reference, place, offset):
    sources = subject.judge(STATEMENTS[::-1], at(place)).at(2)
    with subject.edit([interp.Edit.patch(one, layer=1, where=place) for one in sources]):
        judged = subject.judge(STATEMENTS, SHORT)
        trials = subject.challenge(judged)
    for row, (statement, trial) in enumerate(zip(STATEMENTS, trials, strict=True)):
        ids, end = prompt_of(reference, statement)

        def patch(layer, states, position=end + offset, source=sources[row]):
            states[position] = source if layer == 1 else states[position]
            return states

        assert relative_error(judged.resid[row], reference.run(ids, patch)[0][-1]) < 1e-4
        whole = subject.trial_tokens(trial)[0].tolist()
        expected = reference.run(whole, patch)[0][len(whole) - len(trial.reply) :]
        assert relative_error(trial.reply.resid, expected) < 1e-4


def test_patching_the_last_layer_at_the_judgment_gives_the_sources_verdict(tiny):
    source = tiny.judge(STATEMENTS[::-1])
    with tiny.edit([interp.Edit.patch(one, layer=2, where="before") for one in source.at(2)]):
        assert torch.allclose(tiny.judge(STATEMENTS).margin, source.margin, atol=1e-4)


def test_an_edit_at_a_position_reaches_that_token_of_any_prompt(tiny):
    plain = tiny.capture(["The capital of Peru"], [1], positions="all")[0].at(1)
    with tiny.steer(torch.eye(32)[0], 1, 5.0, where=1):
        moved = tiny.capture(["The capital of Peru"], [1], positions="all")[0].at(1) - plain
    expected = torch.zeros_like(plain)
    expected[1, 0] = 5
    assert torch.allclose(moved, expected, atol=1e-4)


@pytest.mark.parametrize("where, words", [("item", "only the prompts of"), (99, "token 99 of")])
def test_an_edit_that_has_no_token_in_a_prompt_is_refused(tiny, where, words):
    with pytest.raises(interp.InputError, match=words), tiny.steer(torch.ones(32), 1, 1.0, where):
        tiny.capture(["The capital"])


def test_a_patch_is_not_stored_as_an_addition_of_the_same_vector():
    patch = interp.Edit.patch(torch.eye(32)[0], layer=1, where="item")
    assert patch.key != interp.Edit.add(torch.eye(32)[0], 1.0, layer=1, where="item").key
    assert not interp.Edit.patch(torch.zeros(32), layer=1, where="item").is_identity
