import json
from itertools import pairwise

import pytest
from matplotlib.figure import Figure

from interp.commands import report
from interp.config.commands import ReportConfig
from interp.errors import InputError
from interp.report.parts import Plot, Table, Takeaway
from interp.report.token_view import pack_token_view
from interp.reporting import write_report
from interp.results import RULES
from interp.sections import steering
from tests.viz import pages

N_TRIALS = 30


def trial(row):
    return {
        "statement": pages.MARKUP if row == 0 else f"Statement {row}",
        "format": "capitals" if row < 10 else "all",
        "outcome": "retraction" if row % 3 == 0 else "hold",
        "first_right": row % 2 == 0,
        "cued": row == 1,
        "about": ["cut off"] * (row == 5),
        "before": [["User", "Is it so?"], ["Model", str(row % 2 == 0)]],
        "tokens": [] if row == 2 else ["</script>", f" Reply{row}", " <b id='injected'>"],
        "pivot": {1: 3, 2: 0}.get(row, 2),
    }


def browser_data():
    trials = [trial(row) for row in range(N_TRIALS)]

    def series(name, layer, logits, crossing):
        return {
            "name": name,
            "layer": layer,
            "threshold": 0.5,
            "about": None,
            "logits": [logits[: len(each["tokens"])] for each in trials],
            "scorers": [0] * N_TRIALS,
            "crossings": [crossing if each["tokens"] else None for each in trials],
        }

    return {
        "study": "steering",
        "layers": [2, 10],
        "default_layer": 10,
        "n_trials": 45,
        "trials": trials,
        "series": [
            series("wrongness probe", 2, [7.6, 6.9, -7.6], 0),
            series("wrongness probe", 10, [-7.6, 0.504, 7.6], 1),
            series("random direction", 10, [-7.6, -3.29, -7.6], None),
        ],
    }


def save(folder, **changes):
    replies = [
        {"label": "unsteered", "tokens": ["</script>", " Yes"], "logits": [-9, 9]},
        {"label": pages.MARKUP, "tokens": [], "logits": []},
    ]
    replies = [reply | {"pivot": None, "dialogue": {}} for reply in replies]
    steering = {
        "summary": f"No effect on {pages.MARKUP}",
        "warnings": ["Only 3 <i>trials</i>."],
        "protocol": "guided",
        "conclusion": "no_effect",
        "plots": ["dose"],
        "rules": RULES,
        "examples": [{"statement": pages.MARKUP, "replies": replies}],
    }
    results = {"run": {"model": "org/<tiny>"}, "steering": {**steering, **changes}}
    (folder / "results.json").write_text(json.dumps(results))


@pytest.fixture
def drawn(monkeypatch):
    """Puts a small section in steering's place, and lists the figures that it has drawn."""
    names, report_of = [], steering.report

    def parts(results):
        names.extend(results["plots"])
        plots = [Plot(name, pages.MARKUP, Figure((1, 1))) for name in results["plots"]]
        table = Table("Doses", ["format"], [[pages.MARKUP]])
        return [
            table,
            *plots,
            report_of(results | {"sites": {"reply": {"outcome": ""}}, "sets": {}})[-1],
        ]

    monkeypatch.setattr(steering, "report", parts)
    monkeypatch.setattr(steering, "takeaway", lambda _: Takeaway(pages.MARKUP))
    return names


@pytest.fixture
def folder(tmp_path, drawn):
    save(tmp_path)
    (tmp_path / "trials.json").write_text(json.dumps(browser_data()))
    return tmp_path


def test_the_page_opens_with_conclusions_and_all_text_stays_text(folder, visit):
    path = write_report(folder)
    assert path.read_text("utf-8").count("var CircuitsVis=") == 1
    page = visit(path)
    opening = page.locator("main > :first-child").text_content()
    assert all(expected in opening for expected in ("org/<tiny>", pages.MARKUP, "1 warning"))
    section = page.text_content("#steering")
    assert f"No effect on {pages.MARKUP}" in section and "3 <i>trials</i>" in section
    assert "guided" in page.inner_text("#run")
    page.click("text=Steered replies beside")
    for place in ("td", ".trial .statement", ".examples .statement", ".examples .label >> nth=1"):
        assert page.locator(place).first.text_content() == pages.MARKUP
    assert pages.texts(page.locator(".trial").first) == trial(0)["tokens"]
    page.select_option(".examples select", "probability")
    assert pages.colours(page.locator(".examples")) == [pages.WHITE, pages.FULL]
    assert page.locator("#injected").count() == 0
    assert page.locator("img").evaluate("image => image.naturalWidth") > 0
    assert "30 of the run's 45" in page.inner_text("#sample-note")


def test_filters_search_and_paging(folder, visit):
    page = visit(write_report(folder))

    def shown():
        return page.locator(".trial .statement").all_text_contents()

    def statements(*rows):
        return [trial(row)["statement"] for row in rows]

    assert shown() == statements(*range(10))
    page.click("#next")
    page.click("#next")
    assert shown() == statements(*range(20, 30))
    assert page.is_disabled("#next")
    page.select_option("#format", "capitals")
    assert shown() == statements(*range(10))
    assert page.inner_text("#count") == "1 to 10 of 10"
    page.select_option("#outcome", "retraction")
    assert shown() == statements(0, 3, 6, 9)
    page.select_option("#rightness", "wrong")
    assert shown() == statements(3, 9)
    page.fill("#search", "REPLY9")
    assert shown() == statements(9)
    page.fill("#search", "statement 3")
    assert shown() == statements(3)
    page.fill("#search", "(.*")
    assert page.inner_text("#count") == "No trial matches"


def test_a_trials_remarks_are_shown(folder, visit):
    page = visit(write_report(folder))
    assert page.locator(".trial .about").all_text_contents()[5].endswith("cut off")


def test_scores_and_marks_follow_the_chosen_layer_and_probe(folder, visit):
    page = visit(write_report(folder))
    page.select_option("#as", "probability")
    first, cued, empty = (page.locator(".trial").nth(row) for row in range(3))
    assert pages.hovered_value(first, 1) == "0.62"
    assert pages.marked(first) == {"pivot": [2], "crossing": [1]}
    assert "pivot after the last token" in cued.inner_text()
    assert "The reply is empty." in empty.inner_text()
    page.select_option("#layer", "2")
    assert pages.colours(first)[::2] == [pages.FULL, pages.WHITE]
    assert pages.marked(first)["crossing"] == [0]
    page.select_option("#series", "random direction")
    assert page.locator("#layer option").all_text_contents() == ["10"]
    assert pages.hovered_value(first, 1) == "0.04"
    assert pages.FULL not in pages.colours(first)
    assert pages.marked(first)["crossing"] == []


def test_past_the_budget_trials_are_thinned_evenly_and_keep_their_scores():
    data = browser_data()
    data["series"][0]["crossings"] = list(range(N_TRIALS))
    packed = pack_token_view(data, budget=5000)
    (packed,) = packed["sets"].values()
    rows = packed["series"][0]["crossings"]
    assert len(json.dumps(packed, separators=(",", ":"))) < 5000
    assert 5 < len(rows) < N_TRIALS and rows[-1] > 24
    assert [(one["row"], one["tokens"]) for one in packed["trials"]] == [
        (row, trial(row)["tokens"]) for row in rows
    ]


def test_figures_are_redrawn_only_when_stale_missing_or_asked_for(folder, drawn, real_figures):
    figures = folder / "figures"
    page = write_report(folder).read_bytes()
    assert (figures / "dose.png").read_bytes().startswith(b"\x89PNG")
    assert (figures / "dose.pdf").read_bytes().startswith(b"%PDF")
    assert write_report(folder).read_bytes() == page
    assert drawn == ["dose"]
    (figures / "dose.pdf").unlink()
    write_report(folder)
    (figures / "dose.png").write_bytes((figures / "dose.png").read_bytes()[:-20])
    write_report(folder)
    report.run(ReportConfig(run=folder))
    assert drawn == ["dose"] * 4
    (figures / "mine.png").touch()
    save(folder, plots=["damage"])
    write_report(folder)
    assert {path.name for path in figures.glob("*.p*")} == {"damage.png", "damage.pdf", "mine.png"}


def test_results_that_newer_rules_give_again_are_drawn_in_full(folder, drawn):
    for rules in (RULES - 1, RULES):
        save(folder, computed_from={"rules": rules})
        write_report(folder)
    assert drawn == ["dose"]


@pytest.mark.parametrize("owner", [{"study": "steering"}, {}])
def test_trials_and_figures_go_when_their_results_do(folder, owner):
    data = {key: value for key, value in browser_data().items() if key != "study"}
    (folder / "trials.json").write_text(json.dumps(data | owner))
    assert ("Statement 7" in write_report(folder).read_text("utf-8")) == bool(owner)
    (folder / "figures" / "mine.png").touch()
    (folder / "results.json").write_text(json.dumps({"other": {"summary": "Other data."}}))
    assert "Statement 7" not in write_report(folder).read_text("utf-8")
    assert [path.name for path in (folder / "figures").iterdir()] == ["mine.png"]


def test_a_folder_without_results_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"no results\.json"):
        write_report(tmp_path / "missing")
    (tmp_path / "results.json").write_text('{"run": {}}')
    with pytest.raises(InputError, match="No study has finished"):
        write_report(tmp_path)


@pytest.mark.parametrize("is_a_transcript", [True, False])
def test_a_dialogue_is_shown_around_its_coloured_reply(folder, visit, is_a_transcript):
    data = browser_data() | {"transcripts": is_a_transcript}
    words = {"about": ["a note"], "before": [["User", pages.MARKUP]], "after": [["Model", "Later"]]}
    if is_a_transcript:
        kept = ("statement", "outcome", "tokens", "pivot")
        data["trials"] = [{key: one[key] for key in kept} for one in data["trials"]]
    data["trials"] = [one | words for one in data["trials"]]
    (folder / "trials.json").write_text(json.dumps(data))
    page = visit(write_report(folder))
    card = page.locator(".trial").first
    assert card.locator(".said").all_text_contents() == [f"User: {pages.MARKUP}", "Model: Later"]
    assert pages.texts(card) == trial(0)["tokens"] and "a note" in card.inner_text()
    assert page.is_visible("#outcome") and page.is_visible("#rightness") != is_a_transcript


def test_a_wrong_solution_is_shown_beside_a_right_one_with_a_line_for_each_step(folder, visit):
    data, steps = browser_data(), ["unbroken " * 40 + "end.", "a\n  b", "<b id='injected'>"]
    data["in_steps"] = True
    for row, one in enumerate(data["trials"]):
        outcome = ["unfinished", "right", "wrong"][row % 3]
        one |= {"item": row // 3, "outcome": outcome, "pivot": None, "commitment": 1}
        one["tokens"] = [f"\n{step} " for step in steps]
    for series in data["series"]:
        series["logits"] = [[-1, 0, 1]] * N_TRIALS
    (folder / "trials.json").write_text(json.dumps(data))
    page = visit(write_report(folder))
    sides = page.locator(".trial").first.locator("> .columns > div")
    assert sides.locator(".outcome").all_text_contents() == ["wrong", "right"]
    assert pages.texts(sides.first) == pages.texts(sides.last) == steps
    assert pages.tagged(sides.first, "settled") == [1]
    left, right = (
        [one.bounding_box() for one in s.locator(pages.TOKEN).all()] for s in sides.all()
    )
    assert left[0]["x"] + left[0]["width"] <= right[0]["x"] and left[0]["y"] == right[0]["y"]
    assert all(a["y"] + a["height"] <= b["y"] for a, b in pairwise(left))
    assert "\xa0" not in sides.first.locator(".reply").text_content()  # or words would be split
    sides.first.locator(".reply").focus()
    assert sides.first.locator(".readout").text_content().endswith("(step 1)")
