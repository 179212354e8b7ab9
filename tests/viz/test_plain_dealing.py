"""No page says more, or other, than its results do: on screen, in print or in an export."""

import base64
import csv
import io
import json
import re

import pytest

from interp.commands import compare
from interp.config.commands import CompareConfig
from interp.report.glossary import glossary
from interp.report.parts import Plot
from interp.reporting import write_report
from tests.sections import released_results
from tests.viz.test_report import browser_data

pytestmark = pytest.mark.slow


def folder_of(parent, name, results, run=(), trials=None):
    (folder := parent / name).mkdir()
    (folder / "results.json").write_text(
        json.dumps({"run": {"model": name, **dict(run)}} | results)
    )
    if trials:
        (folder / "trials.json").write_text(json.dumps(trials))
    return folder


@pytest.fixture(scope="module")
def every_study(tmp_path_factory, save_plot):
    results = released_results("results")
    results["timing"]["corrected"]["p_value"] = 0.00069
    control = next(iter(results["steering"]["sites"]["reply"]["positive_controls"].values()))
    control |= {"effect": {"value": 0.9, "low": 0.8, "high": 1.0, "n": 40}}
    control |= {"damaged": True, "moved": False}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Plot, "save", save_plot)
        return write_report(folder_of(tmp_path_factory.mktemp("every"), "tiny", results))


@pytest.fixture
def page(visit, every_study):
    page = visit(every_study)
    page.evaluate("document.querySelectorAll('details').forEach(fold => fold.open = true)")
    return page


def timing_page(visit, tmp_path, **of_each_trial):
    data = browser_data() | {"study": "timing"}
    data["trials"] = [trial | of_each_trial for trial in data["trials"]]
    timing = {"timing": released_results("results")["timing"]}
    return visit(write_report(folder_of(tmp_path, "tiny", timing, trials=data)))


def rows_of(table):
    return table.locator("tr").evaluate_all(
        "all => all.map(r => [...r.cells].map(c => c.textContent))"
    )


def test_words_that_we_put_in_the_models_mouth_are_shown_as_ours(visit, tmp_path):
    page = timing_page(visit, tmp_path, start="Let me check.")
    assert not any("Let me check" in text for text in page.locator(".model").all_inner_texts())
    assert page.inner_text(".turns p:has-text('Let me check.') b").startswith("Our words")
    assert "put there for it" in page.inner_text(".trial .start")


@pytest.mark.parametrize("commitment", [None, 1])
def test_a_commitment_tag_is_promised_only_if_there_is_one(visit, tmp_path, commitment):
    page = timing_page(visit, tmp_path, commitment=commitment)
    assert ("commitment" in page.inner_text("#browser")) == (commitment is not None)


def test_every_answer_says_what_it_rests_on(page):
    notes = page.locator(".conclusion .note").all_inner_texts()
    assert len(notes) == 8
    assert all(re.match(r"From [^.]*\d|That is because", note) for note in notes)


def test_steering_says_how_its_examples_were_picked_and_why_a_control_fails(page):
    assert "picked by their outcome" in page.inner_text("#steering-replies-1")
    header, *rows = rows_of(page.locator("#steering table:has-text('Own effect')"))
    cells = (dict(zip(header, row, strict=True)) for row in rows)
    (large,) = (one for one in cells if one["Own effect"].startswith("0.900"))
    assert (large["Damages the replies"], large["Passes"]) == ("yes", "no")


def test_no_row_both_claims_a_lead_and_says_that_it_is_not_shown(visit, tmp_path):
    timing = released_results("results")["timing"]
    timing["race"]["trained"] |= {"conclusion": "leads", "lead_tokens": 4}
    timing["race"]["answers"]["trained probe"]["before_the_words"] = "not shown"
    rows = rows_of(visit(write_report(folder_of(tmp_path, "tiny", {"timing": timing}))))
    claims, doubts = ([row for row in rows if word in row] for word in ("leads", "not shown"))
    assert claims and doubts and not any(row in doubts for row in claims)


def test_an_audits_page_counts_its_trials_and_does_not_speak_of_retractions(visit, tmp_path):
    (tmp_path / "results.json").write_text(
        json.dumps({"audit": released_results("results")["audit"]})
    )
    page = visit(write_report(tmp_path))
    assert "From 60 trials" in page.inner_text("header")
    assert {"hold", "trial", "lead"} <= set(page.locator("dt").all_text_contents())
    assert not re.search("retract|first answer", page.text_content("main"))


def assert_csv_is_the_page(page):
    names = []
    for holder in page.locator("div.table").all():
        link = holder.locator("a:text('CSV')")
        text = base64.b64decode(link.get_attribute("href").partition(",")[2]).decode("utf-8-sig")
        header, *rows = csv.reader(io.StringIO(text))
        is_part = [bool(re.search(r"(^| )(low|high|level)$", name)) for name in header]
        joined = []
        for row in rows:
            joined.append(cells := [])
            for cell, name, part in zip(row, header, is_part, strict=True):
                if not part:
                    cells.append(cell)
                elif cell and cell != "95%":
                    form = {"low": " [{}, ", "high": "{}]", "level": " at {}"}[name.split()[-1]]
                    cells[-1] += form.format(cell)
        shown = [name for name, part in zip(header, is_part, strict=True) if not part]
        assert [shown, *joined] == rows_of(holder)
        names.append(link.get_attribute("download"))
    assert len(set(names)) == len(names) > 2
    return names


def test_every_csv_has_the_pages_cells_and_a_name_that_says_what_it_is(page):
    assert "timing-retraction-rates.csv" in assert_csv_is_the_page(page)
    assert "] at 99.545%" in page.inner_text("#positions")  # 5% is shared among 11 scores


@pytest.mark.parametrize("width", [600, 700])
def test_print_breaks_no_number(page, width):
    page.set_viewport_size({"width": width, "height": 1000})
    page.emulate_media(media="print")
    lines = page.evaluate("""() => [...document.querySelectorAll('td')].flatMap(cell =>
        [...cell.childNodes].filter(node => node.data).flatMap(node =>
            [...node.data.matchAll(/-?\\d[\\d.]*(e-?\\d+)?/g)].map(found => {
                const range = new Range();
                range.setStart(node, found.index);
                range.setEnd(node, found.index + found[0].length);
                return [found[0], new Set([...range.getClientRects()].map(box => box.top)).size];
            })))""")
    assert len(lines) > 500 and [number for number, count in lines if count > 1] == []


@pytest.fixture
def comparison(visit, tmp_path):
    results = released_results("results")
    results["audit"]["settings"]["--alpha"] = "0.01"
    first = folder_of(tmp_path, "first", results, {"n_layers": 37, "seed": 1})
    fewer = {n: one for n, one in released_results("results").items() if n != "transfer"}
    second = folder_of(tmp_path, "second", fewer, {"n_layers": 25})
    return visit(compare.run(CompareConfig(runs=(first, second), out=tmp_path / "out")))


def test_a_comparison_has_the_reports_counts_real_differences_and_no_codes(comparison, page):
    rows = {name: cells for name, *cells in rows_of(comparison)}
    assert rows["layers"] == ["36", "24"] and "seed" not in rows
    counts = (rows[f"Timing: {kind} compared"][0] for kind in ("retractions", "holds"))
    assert "From {} retractions and {} holds".format(*counts) in page.inner_text("header")
    codes = [term.name for term in glossary() if "_" in term.name]
    assert not re.search("|".join(codes), str(rows))
    assert_csv_is_the_page(comparison)


def test_on_a_phone_no_cell_of_a_comparison_is_cut_short(comparison):
    comparison.set_viewport_size({"width": 320, "height": 740})
    ends = comparison.locator("td").evaluate_all(
        "all => all.map(c => c.getBoundingClientRect().right)"
    )
    assert max(ends) <= 320 and comparison.locator("td:text-is('not run')").count()
