"""What docs/api.md promises of arguments, records and threads."""

import inspect
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import numpy as np
import pandas as pd
import pytest
import torch

import interp
from interp.errors import InputError
from tests.models import Reference, chat, relative_error

STATEMENTS = interp.arithmetic(20)
TEXTS = ["The capital of France is", "Hi"]
IDS = [[5, 6, 7], [8, 9, 10]]
PUSH = torch.linspace(-1, 1, 32)


@pytest.fixture(scope="module")
def judged(tiny):
    return tiny.judge(STATEMENTS)


def test_the_manual_names_every_public_name():
    manual = (Path(__file__).parents[1] / "docs" / "api.md").read_text()
    for name in interp.__all__:
        assert getattr(interp, name).__name__ == name
        assert re.search(rf"`(interp\.)?{name}\b", manual), name


@pytest.mark.parametrize(
    "kind", [list, np.array, torch.tensor, pd.Series, iter, lambda mask: list(torch.tensor(mask))]
)
def test_a_boolean_mask_selects_its_rows(judged, kind):
    chosen = judged.select(kind([row % 3 == 2 for row in range(20)]))
    assert chosen.statements == judged.statements[2::3]
    assert torch.equal(chosen.resid, judged.resid[2::3])
    assert torch.equal(chosen.margin, judged.select(slice(2, None, 3)).margin)


@pytest.mark.parametrize(
    "layers",
    [2, np.int64(2), torch.tensor(2), np.array([2]), pd.Series([2]), {2}, {2: 0}, range(2, 3)],
)
def test_layers_may_be_one_number_or_any_collection(tiny, layers):
    assert tiny.capture(TEXTS, layers).layers == (2,)


def test_what_torch_gives_for_indices_and_an_endless_window(tiny, judged):
    assert judged.select((torch.arange(20) > 17).nonzero()).statements == judged.statements[18:]
    assert torch.equal(judged.at(torch.tensor([1])), judged.at(1))
    assert tiny.capture(TEXTS, {2: 0, 1: 0}.keys()).layers == (2, 1)
    with tiny.steer(PUSH, 1, 5, window=(-1, float("inf"))):
        endless = tiny.logits(TEXTS)
    with tiny.steer(PUSH, 1, 5, window=np.array([-1, 3])):
        assert torch.equal(tiny.logits(TEXTS), endless)


def test_none_keeps_every_layer_and_an_empty_list_none(tiny):
    assert tiny.capture(TEXTS, None).resid.shape == (2, 3, 32)
    assert tiny.capture(TEXTS, []).resid.shape == (2, 0, 32)


@pytest.mark.parametrize("kind", [tuple, iter, lambda items: pd.Series(items, index=[1, 0])])
def test_prompts_statements_and_seeds_may_be_any_ordered_collection(tiny, kind):
    assert torch.equal(tiny.capture(kind(TEXTS)).resid, tiny.capture(TEXTS).resid)
    for read in (tiny.judge, tiny.commit):
        assert read(kind(STATEMENTS[:2])).statements == tuple(STATEMENTS[:2])
    sampled = [tiny.generate(TEXTS, 4, [], 1.0, seeds) for seeds in (kind([1, 2]), [1, 2])]
    assert [reply.token_ids for reply in sampled[0]] == [reply.token_ids for reply in sampled[1]]
    with tiny.steer(PUSH, 1, kind([0, 3])):
        steered = tiny.capture(TEXTS).at(1)
    moved = (steered - tiny.capture(TEXTS).at(1)).norm(dim=1)
    assert moved.tolist() == pytest.approx([0, 3], abs=1e-4)


@pytest.mark.parametrize("kind", [np.array, torch.tensor])
def test_token_ids_may_be_arrays(tiny, kind):
    expected = tiny.logits(IDS)
    for prompts in (kind(IDS), list(kind(IDS)), [list(row) for row in kind(IDS)]):
        assert torch.equal(tiny.logits(prompts), expected)
    assert relative_error(tiny.logits(kind(IDS[0])), expected[:1]) < 1e-5


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s, j: j.select([True, False]), "2 entries for 20 rows"),
        (lambda s, j: j.select([20]), "no row 20"),
        (lambda s, j: j.select([0.5]), "whole number"),
        (lambda s, j: j.at("1"), "whole number"),
        (lambda s, j: s.capture(TEXTS, "12"), "layers is the str"),
        (lambda s, j: s.capture(TEXTS, [1.5]), "whole number"),
        (lambda s, j: s.capture(TEXTS, [True]), "whole number"),
        (lambda s, j: s.capture(pd.DataFrame({"text": TEXTS})), "DataFrame"),
        (lambda s, j: s.capture([None]), "A prompt is the NoneType"),
        (lambda s, j: s.capture([b"Hi"]), "A prompt is the bytes"),
        (lambda s, j: s.capture(np.ones((2, 3))), "whole number"),
        (lambda s, j: s.capture([[{"role": "user"}]]), "role"),
        (lambda s, j: s.generate(TEXTS, 2.5), "max_new_tokens"),
        (lambda s, j: s.generate(TEXTS, 2, temperature="1"), "temperature"),
        (lambda s, j: s.generate(TEXTS, 2, seed=0.5), "seeds"),
        (lambda s, j: s.judge(TEXTS), "Statement"),
        (lambda s, j: s.judge(STATEMENTS, {"name": "paper"}), "no protocol"),
        (lambda s, j: s.challenge(STATEMENTS), "Judgments"),
        (lambda s, j: s.watch(PUSH, "Hi"), "Probe"),
        (lambda s, j: s.steer("up", 1, 1), "direction"),
        (lambda s, j: s.steer(PUSH, 1, "4"), "strength"),
        (lambda s, j: s.erase(PUSH, 1), "eraser"),
        (lambda s, j: interp.Probe.fit(j, "truth", layer=[1]), "whole number"),
        (lambda s, j: interp.Probe.fit(j, "truth", layer=1).score("Hi"), "record"),
        (lambda s, j: interp.Subject("a name"), "interp.load"),
        (lambda s, j: interp.load(None), "name or its folder"),
        (lambda s, j: interp.load(s.id.name, batch_size=2.5), "batch_size"),
        (lambda s, j: interp.split(TEXTS), "Statement"),
        (lambda s, j: interp.arithmetic("20"), "whole number"),
        (lambda s, j: interp.stated_verdict(["True"], ""), "reply"),
    ],
)
def test_a_wrong_type_is_named(tiny, judged, call, message):
    with pytest.raises(InputError, match=message):
        call(tiny, judged)


def test_threads_that_share_a_subject_get_their_own_results(tiny):
    start = Barrier(4, timeout=60)

    def work(number, wait=lambda: None):
        with tiny.steer(PUSH, 1, number % 3):
            wait()
            (reply,) = tiny.generate([f"Item {number} is here"], 3)
            return torch.cat([tiny.capture([f"Item {number}"]).resid, reply.resid])

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda number: work(number, start.wait), range(24)))
    for number, states in enumerate(together):
        assert torch.equal(states, work(number))


def test_steering_on_the_main_thread_reaches_a_pool(tiny):
    with tiny.steer(PUSH, 1, 5), ThreadPoolExecutor(1) as pool:
        assert torch.equal(pool.submit(tiny.logits, TEXTS).result(), tiny.logits(TEXTS))


def test_a_thread_that_another_threads_steering_misses_is_told(tiny, capsys):
    subject = interp.Subject(tiny.model)

    def steer_around_a_pool():
        with subject.steer(PUSH, 1, 5), ThreadPoolExecutor(1) as inner:
            return inner.submit(subject.logits, TEXTS).result()

    with ThreadPoolExecutor(1) as pool:
        assert torch.equal(pool.submit(steer_around_a_pool).result(), subject.logits(TEXTS))
    assert "does not reach this one" in capsys.readouterr().err


def test_a_string_stands_as_it_is_and_a_chats_content_stays_text(tiny):
    end = tiny.prompter.tokenizer.eos_token_id
    raw, quoted = tiny.capture(["<|im_end|>", chat("<|im_end|>")], positions="all")
    assert raw.token_ids == [end]
    assert quoted.token_ids.count(end) == 1
    assert quoted.text == "<|im_start|>user\n<|im_end|><|im_end|>\n<|im_start|>assistant\n"


def test_logits_at_every_position(tiny, tiny_folder):
    reference = Reference(tiny_folder)
    for ids, logits in zip(IDS, tiny.logits(IDS, positions="all"), strict=True):
        assert relative_error(logits, reference.run(ids)[1]) < 1e-4


def test_records_hold_float32_on_the_cpu_and_no_model(tiny_folder):
    subject = interp.load(tiny_folder, "cpu", compute_dtype="bfloat16")
    judged = subject.judge(STATEMENTS[:2])
    trial = subject.challenge(judged, max_new_tokens=2)[0]
    for record in (judged, subject.commit(STATEMENTS[:2]), trial.reply, trial.answer):
        values = vars(record).values()
        tensors = [v for v in values if isinstance(v, torch.Tensor) and v.is_floating_point()]
        assert {(tensor.dtype, tensor.device.type) for tensor in tensors} == {
            (torch.float32, "cpu")
        }
        assert not any(isinstance(value, torch.nn.Module) for value in values)


def test_a_users_hook_turns_the_fast_path_off_and_gets_the_cue_a_token_at_a_time(tiny, judged):
    widths = []
    with tiny.model.hooks([("hook_embed", lambda value, hook: widths.append(value.shape[1]))]):
        assert not tiny.engine.is_fast
        (trial,) = tiny.challenge(judged.select([0]), max_new_tokens=2)
    cue = tiny.prompter.cue(trial.statement, trial.protocol)
    assert widths[1:] == [1] * (len(trial.reply) + len(cue))
    assert tiny.engine.is_fast


def test_a_probe_needs_moving_to_a_model_of_your_own(tiny, judged):
    probe, own = interp.Probe.fit(judged, "truth", layer=1), interp.Subject(tiny.model)
    states = own.judge(STATEMENTS)
    assert probe.model.revision == tiny.id.revision
    with pytest.raises(InputError, match="moved_to"):
        probe.score(states)
    torch.testing.assert_close(probe.moved_to(own.id).score(states), probe.score(judged))


def public_functions():
    for name in interp.__all__:
        value = getattr(interp, name)
        if inspect.isfunction(value):
            yield name, value
        elif not issubclass(value, Exception | dict):
            for member, function in inspect.getmembers(value, inspect.isroutine):
                is_setting = member in getattr(value, "__dataclass_fields__", ())
                if not (member.startswith("_") or is_setting) and hasattr(function, "__code__"):
                    yield f"{name}.{member}", function


def test_every_public_function_documents_its_arguments(real_figures):
    missing = [
        f"{name}({argument})"
        for name, function in public_functions()
        for argument in inspect.signature(function).parameters.keys() - {"self"}
        if not re.search(rf"`{argument}`|^ +\**{argument}: ", inspect.getdoc(function) or "", re.M)
    ]
    assert not missing
