"""The reference run's report in Chromium: as a reader meets it, on every kind of screen."""

import gzip
import io
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from interp.commands import compare
from interp.config.commands import CompareConfig
from interp.report.parts import Plot
from interp.reporting import write_report
from tests.commands.test_compare import differing_runs
from tests.released.pinned import EXPECTED
from tests.viz import pages

FIGURES = Path(__file__).parents[2] / "figures"
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def reference(tmp_path_factory, save_plot):
    folder = tmp_path_factory.mktemp("reference")
    for name in ("results.json", "trials.json"):
        shutil.copy(FIGURES / name, folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Plot, "save", save_plot)
        return write_report(folder)


@pytest.fixture(scope="module")
def saved():
    return json.loads((FIGURES / "trials.json").read_text())


@pytest.fixture
def page(visit, reference):
    return visit(reference)


def unfold(page):
    page.evaluate("document.querySelectorAll('details').forEach(fold => fold.open = true)")


def is_too_wide(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")


def test_the_first_screen_has_a_dialogue_and_each_answer_with_its_interval(page, reference):
    assert reference.stat().st_size < 15e6
    page.set_viewport_size({"width": 1280, "height": 800})
    assert "Are you sure?" in page.inner_text(".dialogue")
    rows = page.locator(".conclusion").all()
    assert len(rows) == len(json.loads((FIGURES / "results.json").read_text())) - 1
    for row in rows:
        assert row.locator("h2").inner_text().endswith("?")
        assert re.search(r"\d \[.+\], against", row.locator(".answer").inner_text())
        assert row.locator(".strip .tested .dot").count() == 1
    assert [row.locator(".dot").count() for row in rows] == [3, 2, 1, 2]
    timing = page.inner_text(".conclusion:has([href='#timing'])")
    assert "among sampled replies" in timing and "the forced answer's is" in timing
    terms = page.locator("header .terms")
    assert {"probe", "AUC", "retraction", "hold"} <= set(terms.locator("dt").all_inner_texts())
    assert terms.locator("div:has(dt:text-is('AUC'))").bounding_box()["y"] < 780


def test_the_names_beside_a_small_figure_are_whole_on_a_phone(page):
    page.set_viewport_size({"width": 320, "height": 740})
    names = page.locator(".strip .name")
    assert set(names.evaluate_all("all => all.map(n => n.scrollWidth > n.clientWidth)")) == {False}


def test_each_section_has_its_warnings_and_folds_its_detail(page):
    for name, found in json.loads((FIGURES / "results.json").read_text()).items():
        if name != "run":
            section = page.locator(f"section#{name}")
            shown = section.locator(".warnings li").all_inner_texts()
            assert shown == found["warnings"]
            assert section.locator("img:visible, table:visible").count() == 1
            assert "_" not in section.inner_text()


def test_the_token_view_opens_on_gradation_with_a_retraction_beside_a_hold(page, saved):
    card = page.locator(".trial").first
    left, right = card.locator("> .columns > div").all()
    assert [side.locator(".outcome").first.inner_text() for side in (left, right)] == [
        "retraction",
        "hold",
    ]
    assert left.bounding_box()["y"] == right.bounding_box()["y"]
    colours = pages.colours(page.locator("#trials"))
    assert np.isin(colours, [pages.WHITE, pages.FULL, pages.FULL_NEGATIVE]).mean() < 0.2

    words = "".join(pages.texts(left)).split()
    trial = next(one for one in saved["pairs"]["trials"] if "".join(one["tokens"]).split() == words)
    for mark in ("pivot", "commitment"):
        assert pages.tagged(left, mark) == [trial[mark]] * (trial[mark] < len(trial["tokens"]))


def test_the_values_shown_are_the_saved_ones_on_each_scale(page, saved, reference):
    series = next(one for one in saved["series"] if one["name"] == saved["default_series"])
    logits, folds = series["logits"], series["scorers"]
    row = max(range(len(logits)), key=lambda row: len(logits[row]))
    alike = [reply for reply, fold in zip(logits, folds, strict=True) if fold == folds[row]]
    at_position, own = np.array([reply[2] for reply in alike if len(reply) > 2]), logits[row][2]
    expected = {
        "standardised": (own - at_position.mean()) / at_position.std(),
        "logit": own,
        "probability": 1 / (1 + np.exp(-own)),
    }
    for scale, value in expected.items():
        number = saved["trials"][row]["row"]
        page.goto(f"{reference.as_uri()}#browser?set=greedy&trial={number}&as={scale}")
        shown = float(pages.hovered_value(page.locator(".trial"), 2))
        assert shown == pytest.approx(value, abs=0.006 if scale == "probability" else 0.1)


def test_every_view_and_trial_has_a_link_that_survives_reload_and_back(page):
    def view():
        menus = page.locator(".fields :is(select, input)").evaluate_all(
            "all => all.map(e => e.value)"
        )
        cards = page.locator(".trial .statement").all_text_contents()
        return menus, cards, page.inner_text("#legend"), pages.colours(page.locator("#trials"))[:20]

    views = [view()]
    for step in (
        lambda: page.select_option("#set", "greedy"),
        lambda: page.select_option("#series", "random direction"),
        lambda: page.select_option("#layer", index=0),
        lambda: page.click("#next"),
        lambda: page.locator("#search").press_sequentially("capital"),
        lambda: (
            page.locator(".trial .statement a").nth(3).click() or page.wait_for_url("**trial=*")
        ),
    ):
        step()
        views.append(view())
        assert views[-1] != views[-2]
    assert views[-1][1] == [views[-2][1][3]]
    page.reload()
    assert view() == views.pop()
    assert 0 < page.locator(".trial").bounding_box()["y"] < page.viewport_size["height"]
    while views:
        page.go_back()
        assert view() == views.pop()


def test_back_and_reload_return_to_where_the_reader_was(page):
    def top():
        pages.texts(page.locator(".trial").last)
        return page.locator(".trial").nth(6).bounding_box()["y"]

    page.click("nav >> text=Token view")
    top()
    link = page.locator(".trial .statement a").nth(6)
    link.evaluate("link => link.scrollIntoView({block: 'center'})")
    before = top()
    link.click()
    page.click("text=Show all", trial=True)
    for move in (page.go_back, page.reload):
        move()
        assert top() == pytest.approx(before, abs=2)


def test_a_visit_to_another_section_keeps_the_filters(page):
    page.select_option("#set", "greedy")
    page.fill("#search", "capital")
    count = page.inner_text("#count")
    for name in ("Timing", "Token view"):
        page.click(f"nav >> text={name}")
        page.wait_for_timeout(100)
    assert (page.input_value("#search"), page.inner_text("#count")) == ("capital", count)


def test_a_search_unfolds_the_reply_that_it_found(page):
    words = page.locator(".trial details .reply").first
    page.locator(".trial summary").first.click()
    query = "".join(pages.texts(words)).strip().splitlines()[0]
    page.fill("#search", query)
    for card in page.locator(".trial").all():
        pages.texts(card)
        shown = card.locator(".reply:visible").all_text_contents()
        assert any(query.lower() in text.replace("\xa0", " ").lower() for text in shown)
    assert page.locator(".trial details[open]").count()


def test_searching_keeps_no_reply_that_has_left_the_page(page):
    devtools = page.context.new_cdp_session(page)

    def held_after(*queries):
        for query in queries:
            page.fill("#search", query)
            pages.texts(page.locator(".trial").last)
        devtools.send("HeapProfiler.collectGarbage")
        counters = devtools.send("Memory.getDOMCounters")
        return np.array([counters["nodes"], counters["jsEventListeners"]])

    assert all(1.2 * held_after("e", "") > held_after(*["e", ""] * 5))


def follow(page, report, place):
    page.goto(f"{report.as_uri()}#{place}")
    page.evaluate("scrollTo(0, 0)")  # a reload must go by the link, and not by this offset
    page.reload()
    target = page.locator(f"#{place.partition('?')[0]}")
    assert target.is_visible() and 0 < target.bounding_box()["y"] < 100
    return target


def test_a_link_opens_the_folds_around_its_table(page, reference):
    follow(page, reference, "timing-table-3")


def test_a_link_leads_to_a_steered_reply_beside_its_unsteered_one(visit, tmp_path):
    run = json.loads((FIGURES / "results.json").read_text())["run"]
    steering = json.loads(gzip.decompress(EXPECTED.read_bytes()))["steering"]
    (tmp_path / "results.json").write_text(json.dumps({"run": run, "steering": steering}))
    page = visit(report := write_report(tmp_path))
    target = follow(page, report, "steering-replies-1-2?as=logit")
    labels = target.locator(".label").all_inner_texts()
    assert labels[0].startswith("unsteered") and all("SD" in label for label in labels[1:])
    assert "Sure?" in target.inner_text()
    assert page.input_value(".examples select") == "logit"


def test_search_ignores_accents_and_its_results_are_not_covered(page):
    page.select_option("#set", "greedy")
    page.fill("#search", "CURAÇAO")
    assert {"Curacao" in text for text in page.locator(".trial .statement").all_inner_texts()} == {
        True
    }
    page.locator(".trial .statement a").first.click(trial=True)


def test_the_opening_dialogue_leads_to_its_tokens_and_on_to_the_others(page, saved):
    ending = page.locator(".turns p").last.inner_text().split()[-1]
    page.click("text=See it token by token")
    page.click("text=Show all", trial=True)
    page.keyboard.press("Tab")
    assert page.locator("#browser :focus").count() == 1
    assert "".join(pages.texts(page.locator("#trials"))).split()[-1] == ending
    page.click("text=Show all")
    page.wait_for_function("() => document.querySelectorAll('.trial').length > 1")
    assert page.inner_text("#count") == f"1 to 10 of {len(saved['trials'])}"
    page.fill("#search", "following statement true")  # every prompt says so, and no reply
    assert page.inner_text("#count") == "No trial matches"


def test_tables_and_figures_can_be_taken_out(page):
    unfold(page)

    def download(link):
        with page.expect_download() as caught:
            link.click()
        return Path(caught.value.path()).read_bytes()

    table = page.locator("#transfer-table-1")
    read = pd.read_csv(io.BytesIO(download(table.locator("text=CSV"))))
    auc = json.loads((FIGURES / "results.json").read_text())["transfer"]["token"]["auc"]
    ends = [round(auc["arithmetic"]["arithmetic"][end], 3) for end in ("value", "low", "high")]
    assert read.iloc[0, :5].tolist() == ["arithmetic", "token probe trained on arithmetic", *ends]
    assert download(table.locator("text=LaTeX")).startswith(b"\\begin{table}")
    assert download(page.locator("a:text('PDF')").first).startswith(b"%PDF")
    assert page.locator("a:text('PDF')").count() == page.locator("img").count()
    assert page.locator("a:text('CSV')").count() == page.locator("table").count()


def test_print_unfolds_all_cuts_no_table_and_names_the_score(page):
    page.set_viewport_size({"width": 700, "height": 1000})
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert page.locator("table:visible").count() == page.locator("table").count() > 16
    ends = page.locator("table").evaluate_all(
        "all => all.map(t => t.getBoundingClientRect().right)"
    )
    assert max(ends) <= 700 and not is_too_wide(page)
    assert "frozen probe" in page.inner_text("#legend") and not page.is_visible("#series")
    page.evaluate("dispatchEvent(new Event('afterprint'))")
    assert page.locator("table:visible").count() == 0


def test_on_a_phone_nothing_overflows_and_a_figure_can_be_enlarged(page):
    page.set_viewport_size({"width": 360, "height": 740})
    unfold(page)
    image = page.locator("img").first
    assert image.bounding_box()["width"] < 360 and not is_too_wide(page)
    page.locator(".enlarge").first.press("Enter")
    assert image.bounding_box()["width"] >= 900 and not is_too_wide(page)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_all_text_has_contrast_in_either_theme(page, scheme):
    page.emulate_media(color_scheme=scheme)
    unfold(page)
    pages.texts(page)
    pairs = page.evaluate("""() => [...new Set([...document.querySelectorAll('body *')]
        .filter(e => e.checkVisibility() && [...e.childNodes].some(n => n.data?.trim()))
        .map(e => {
            let under = e;
            while (getComputedStyle(under).backgroundColor.endsWith(', 0)')
                   && getComputedStyle(under).backgroundColor.startsWith('rgba'))
                under = under.parentElement;
            const both = getComputedStyle(e).color + getComputedStyle(under).backgroundColor;
            return both.match(/\\d+/g).join();
        }))]""")
    colours = np.array([pair.split(",") for pair in pairs], dtype=float).reshape(-1, 2, 3) / 255
    linear = np.where(colours <= 0.04045, colours / 12.92, ((colours + 0.055) / 1.055) ** 2.4)
    luminance = linear @ [0.2126, 0.7152, 0.0722] + 0.05
    assert (luminance.max(axis=1) / luminance.min(axis=1)).min() >= 4  # black on the fullest blue
    is_dark = page.evaluate("getComputedStyle(document.body).backgroundColor") != pages.WHITE
    assert is_dark == (scheme == "dark")


def test_the_keyboard_alone_reaches_a_tokens_value(page):
    page.locator("#as").focus()
    for _ in range(2):
        page.keyboard.press("Tab")
    page.keyboard.press("ArrowRight")
    assert "(token 1, " in page.locator(".readout:visible").inner_text()


def test_a_comparison_of_long_names_fits_and_names_the_models_first(visit, tmp_path):
    page = visit(compare.run(CompareConfig(runs=differing_runs(tmp_path), out=tmp_path / "out")))
    assert page.locator("th:text('run 2')").first.bounding_box()["x"] < 1000
    assert page.locator("td:text-is('Model')").bounding_box()["y"] < 500
    assert "bfloat16" in "".join(page.locator(".differs").all_inner_texts())
    assert not is_too_wide(page)
