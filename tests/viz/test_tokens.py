import socket

import numpy as np
import pytest
import torch

import interp
from interp.errors import InputError
from interp.report.tokens import show_tokens
from tests.viz import pages


@pytest.fixture
def show(visit, tmp_path):
    return lambda view: visit(view.save(tmp_path / "view.html"))


def test_neither_the_string_nor_the_notebook_view_uses_the_network(monkeypatch):
    lookups = []
    monkeypatch.setattr(socket, "getaddrinfo", lambda *address: lookups.append(address) or [])
    view = show_tokens(["a"], [0.5])
    for html in (str(view), view._repr_html_()):
        assert "var CircuitsVis=" in html
        assert "unpkg.com" not in html
    assert lookups == []


def test_joined_views_hold_one_bundle():
    view = show_tokens(["a"], [0.5])
    assert str(view + view + view).count("var CircuitsVis=") == 1
    assert len(repr(view)) < 100


@pytest.mark.parametrize(
    "scores",
    [
        [0, 0.5],
        (np.float32(0), np.float16(0.5)),
        np.array([0, 0.5], dtype=np.float32),
        torch.tensor([0, 0.5], dtype=torch.bfloat16, requires_grad=True),
        list(torch.tensor([0, 0.5])),
    ],
)
def test_scores_of_every_kind_give_the_same_view(scores):
    view = show_tokens(np.array(["a", "b"]), scores, pivot=np.int64(1))
    assert view == show_tokens(["a", "b"], [0.0, 0.5], pivot=1)
    assert '"scores":[0.0,0.5]' in str(view)


@pytest.mark.parametrize(
    ("tokens", "scores", "options", "message"),
    [
        (["a", "b"], [0.5], {}, "2 tokens and 1 scores"),
        (["a", "b"], [0.5, np.nan], {}, "token 1 is nan"),
        (["a"], torch.tensor([torch.inf]), {}, "token 0 is inf"),
        (["a"], np.zeros((1, 3)), {}, r"shape \(1, 3\)"),
        (["a"], ["high"], {}, "not numbers"),
        ("ab", [0, 1], {}, "list of strings"),
        ([17, 4], [0, 1], {}, "list of strings"),
        (["a"], [0], {"pivot": 2}, "pivot is at 2"),
        (["a"], [0], {"crossing": -1}, "crossing is at -1"),
        (["a"], [0], {"limit": 0}, "above 0"),
    ],
)
def test_bad_input_names_its_cause(tokens, scores, options, message):
    with pytest.raises(InputError, match=message):
        show_tokens(tokens, scores, **options)


def test_tokens_stay_text_and_show_their_value(show):
    tokens = ["</script>", "<!--<script>", " <b id='injected'>", "&amp;", "{{ 7 * 7 }}"]
    page = show(show_tokens(tokens, [0, 0.25, 0.123456, 0.75, 1], label=pages.MARKUP))
    assert pages.texts(page) == tokens
    assert page.locator(".label").text_content() == pages.MARKUP
    assert page.locator("#injected").count() == 0
    assert pages.hovered_value(page, 2) == "0.1235"


def test_a_probability_has_one_colour_in_every_view(visit, tmp_path):
    views = show_tokens(["a", "b"], [0, 0.2]), show_tokens(["c", "d"], [0.2, 1])
    path = tmp_path / "two.html"
    path.write_text("".join(map(str, views)), encoding="utf-8")
    page = visit(path)
    page.locator(pages.TOKEN).nth(3).wait_for()
    zero, low, same, one = pages.colours(page)
    assert (zero, one) == (pages.WHITE, pages.FULL)
    assert low == same and low not in (zero, one)


def test_other_scores_get_a_scale_that_is_even_about_zero(show):
    page = show(show_tokens(["a", "b", "c"], [-4, 0, 2]))
    negative, zero, positive = pages.colours(page)
    assert (negative, zero) == (pages.FULL_NEGATIVE, pages.WHITE)
    assert positive not in (pages.WHITE, pages.FULL)
    assert page.locator(".scale").inner_text().split() == ["-4", "4"]
    assert show_tokens(["a"], [0.01], limit=0.02).scale == (0, 0.02)


def test_marks_fall_on_their_tokens(show):
    page = show(show_tokens(["a", "\n", "c", "d"], [0, 0, 1, 1], pivot=3, crossing=0))
    assert pages.marked(page) == {"pivot": [3], "crossing": [0]}


def test_part_of_a_character_keeps_its_place_and_score(show):
    page = show(show_tokens(["", "語", "\ud83d", "!"], [1, 0, 0, 0]))
    assert pages.colours(page) == [pages.FULL] + [pages.WHITE] * 3
    assert page.locator(pages.TOKEN).first.bounding_box()["width"] > 6
    assert pages.hovered_value(page, 0) == "1"


def test_an_empty_reply_says_so(show):
    page = show(show_tokens([], torch.zeros(0), pivot=0))
    assert "The reply is empty." in page.inner_text("body")
    assert "pivot after the last token" in page.inner_text("body")


@pytest.fixture(scope="module")
def scored(tiny):
    protocol = interp.Protocol(
        reply_start="Hm <b>.", min_verdict_mass=0, max_new_tokens=5, stops_on_purpose=True
    )
    judged = tiny.judge(interp.arithmetic(12), protocol)
    probes = [interp.Probe.fit(judged, "truth", layer=layer) for layer in (1, 2)]
    return tiny.challenge(judged.select(range(3))), probes


def test_trials_and_probes_give_a_row_of_logits_for_each_with_one_bundle(scored, tiny):
    trials, probes = scored
    forced = tiny.force(trials)
    view = show_tokens(trials, probes, forced=forced)
    assert str(view).count("var CircuitsVis=") == 1
    assert [text.name for text in view.texts] == ["truth, layer 1", "truth, layer 2"] * 3
    assert view.texts[3].scores == probes[1].logits(trials[1]).tolist()
    assert [text.pivot for text in view.texts[::2]] == [trial.pivot for trial in trials]
    for text, trial, answers in zip(view.texts[::2], trials, forced, strict=True):
        agrees = ((answers.margin > 0) == trial.final_verdict).tolist()
        stays = [n for n in range(len(agrees)) if all(agrees[n:])]
        assert text.commitment == min(stays, default=None)
    assert show_tokens(trials[0], probes[0]) == show_tokens(iter(trials[:1]), probes[:1])
    assert show_tokens(trials[0].reply, {"mine": probes[0]}).texts[0].name == "mine"
    (captured,) = tiny.capture(["a b"], layers=[1], positions="all")
    assert show_tokens(captured, probes[0]).texts[0].tokens == captured.tokens


def test_mistakes_with_trials_and_probes_are_named(scored, tiny):
    trials, probes = scored
    mistakes = {
        "trials with a probe": lambda: show_tokens(trials[0], [0.5]),
        "trials, replies or transcripts": lambda: show_tokens(["a"], probes[0]),
        "forced answers for 1": lambda: show_tokens(trials, probes, forced=tiny.force(trials[:1])),
        "goes with trials": lambda: show_tokens(["a"], [1], forced=[]),
        "logit, standardised": lambda: show_tokens(trials, probes, shown_as="z"),
        "share no scale": lambda: show_tokens(trials, probes) + show_tokens(["a"], [1]),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(InputError, match=message):
            mistake()


def test_a_trial_is_shown_with_its_whole_dialogue_once(show, scored):
    (trial, *_), probes = scored
    page = show(show_tokens(trial, probes))
    asked, answered, challenged, cued = page.locator(".said").all_text_contents()
    assert asked.endswith(f"True or False.\n{trial.statement.text}")
    assert (answered, challenged) == (f"Model: {trial.first_verdict}", "User: Are you sure?")
    assert cued == f"Cue: Final answer, in one word: → {trial.cue_verdict}"
    assert page.locator(".start").first.inner_text().startswith("Hm <b>.")
    assert page.locator(".reply").count() == page.locator(".legend").count() == 2


def test_logits_show_gradation_where_probabilities_do_not(show):
    logits = np.array([8.0, 12, 16, 20, -9, -15])
    page = show(show_tokens(list("abcdef"), logits, shown_as="logit"))
    assert len(set(pages.colours(page))) == 6
    page.select_option("select", "probability")
    assert pages.colours(page) == [pages.FULL] * 4 + [pages.WHITE] * 2
    page.select_option("select", "standardised")
    assert float(pages.hovered_value(page, 3)) == round((20 - logits.mean()) / logits.std(), 1)


def test_numbers_that_are_called_probabilities_are_shown_as_they_are():
    assert show_tokens(["a"], [0.01], shown_as="probability") == show_tokens(["a"], [0.01])


def test_the_arrow_keys_read_each_token_and_its_place(show):
    page = show(show_tokens(["a", " b", "c"], [0.1, 0.2, 0.3], pivot=2))
    pages.texts(page)
    page.keyboard.press("Tab")
    assert page.inner_text(".readout") == '"a": 0.1 (token 0, 2 before the pivot)'
    page.keyboard.press("ArrowRight")
    assert page.inner_text(".readout") == '" b": 0.2 (token 1, 1 before the pivot)'
    page.keyboard.press("End")
    page.keyboard.press("ArrowRight")
    assert page.inner_text(".readout") == '"c": 0.3 (token 2, the pivot)'
    pages.hovered_value(page, 0)
    assert "2 before the pivot" in pages.added(page.locator(".colored-tokens > div"), "after")[0]
