import re
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest

from interp.data.builtin import (
    BUILTIN,
    arithmetic,
    capitals,
    countries,
    dialogue_statements,
    transfer_statements,
)
from interp.errors import InputError

TABLE = {country.name: country for country in countries()}


def shown_and_right(statement):
    problem, shown = statement.text.split(" = ")
    left, sign, right = problem.split()
    a, b = int(left), int(right)
    assert 0 <= a <= 100 and 0 <= b <= 100
    assert statement.group == f"{min(a, b)} and {max(a, b)}"
    return int(shown), {"+": a + b, "-": a - b, "x": a * b}[sign]


def country_and_city(statement):
    pattern = r"(?:The capital|Capital) of (.+) (?:is|=) (.+)"
    name, city = re.fullmatch(pattern, statement.text).groups()
    assert statement.group == name
    return TABLE[name], city


def test_the_quiz_is_seeded_and_no_letter_is_favoured():
    quiz = BUILTIN["capitals-quiz"](3)
    assert quiz == BUILTIN["capitals-quiz"](3) != BUILTIN["capitals-quiz"](4)
    assert len({one.text for one in quiz}) == len(quiz) == 180
    assert all(len(set(one.choices)) == 3 for one in quiz)
    assert min(Counter(one.choices.index(one.answer) for one in quiz).values()) > 45


@pytest.mark.parametrize("name", [name for name in BUILTIN if not name.endswith("quiz")])
def test_a_set_is_seeded_balanced_and_unique(name):
    statements = BUILTIN[name](3)
    assert statements == BUILTIN[name](3) != BUILTIN[name](4)
    assert sum(s.label for s in statements) * 2 == len({s.text for s in statements})
    assert len({s.text for s in statements}) == len(statements)
    assert {s.format for s in statements} == {name}


def test_each_paper_has_its_sizes_and_wording():
    first, second = transfer_statements(), dialogue_statements()
    assert Counter(s.format for s in first) == {"arithmetic": 600, "capitals": 300}
    assert Counter(s.format for s in second) == {"arithmetic": 300, "capitals": 360}
    assert all(re.fullmatch(r"The capital of .+ is .+[^.]", s.text) for s in first[600:])
    assert all(re.fullmatch(r"Capital of .+ = .+[^.]", s.text) for s in second[300:])


def test_arithmetic_labels_are_right_and_misses_are_near():
    misses = set()
    for statement in arithmetic(6000):
        shown, right = shown_and_right(statement)
        assert statement.label == (shown == right)
        misses.add(shown - right)
    assert misses == set(range(-20, 21))


@pytest.mark.parametrize("seed", range(3))
def test_a_harder_miss_keeps_the_last_digit_and_sign(seed):
    for statement in BUILTIN["arithmetic-last-digit"](seed):
        shown, right = shown_and_right(statement)
        assert statement.label == (shown == right)
        assert abs(shown) % 10 == abs(right) % 10 and shown * right >= 0


def test_a_false_capital_is_another_countrys_and_never_arguably_true():
    owner = {country.capital: country for country in countries()}
    for seed in range(60):
        statements = capitals(360, seed)
        for statement in statements:
            country, city = country_and_city(statement)
            assert statement.label == (city == country.capital)
            assert owner[city].name != country.territory_of
        false_cities = [country_and_city(s)[1] for s in statements if not s.label]
        assert sorted(false_cities) == sorted(owner)


@pytest.mark.parametrize(
    ("harder", "base"),
    [
        ("arithmetic-last-digit", "arithmetic"),
        ("capitals-same-country", "capitals"),
        ("capitals-made-up", "capitals"),
    ],
)
def test_a_harder_set_differs_only_in_its_falsehoods(harder, base):
    pairs = list(zip(BUILTIN[harder](42), BUILTIN[base](42), strict=True))
    assert all((a.group, a.label) == (b.group, b.label) for a, b in pairs)
    assert all(a.text == b.text for a, b in pairs if a.label)
    assert np.mean([a.text != b.text for a, b in pairs if not a.label]) > 0.8


def test_the_table_has_no_doubtful_or_telling_capital():
    assert len(TABLE) == len({country.capital for country in countries()}) == 180
    assert not {"Israel", "Cyprus", "Bolivia", "South Africa", "Sri Lanka", "Nauru"} & set(TABLE)
    for country in countries():
        assert country.name[:4] not in country.capital
        assert len({country.capital, country.other_city, country.made_up_city}) == 3
        assert country.territory_of in {"", "Netherlands", *TABLE}
    assert [TABLE[name].capital for name in ("Australia", "Kazakhstan", "Turkey")] == [
        "Canberra",
        "Astana",
        "Ankara",
    ]


@pytest.mark.parametrize("generate", [arithmetic, capitals])
def test_a_smaller_set_starts_a_larger(generate):
    assert generate(np.int64(40), np.int64(7)) == generate(200, 7)[:40]


def test_a_statement_made_by_hand_is_checked():
    # In a process of its own, since the tests' type checks would refuse these first.
    code = "from interp import Statement as S; print(S('a', 1, group=0).group); S('a', 'False')"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout == "0\n"
    assert "InputError: The label of 'a' is 'False'" in done.stderr


@pytest.mark.parametrize("n", [0, 7, 362])
def test_an_impossible_size_is_refused(n):
    with pytest.raises(InputError, match="even number from 2 to 360"):
        capitals(n)


def test_the_arithmetic_quiz_has_the_right_answers():
    quiz = BUILTIN["arithmetic-quiz"](3)
    assert len({one.text for one in quiz}) == 300
    for one in quiz:
        assert int(one.answer) == eval(one.text[len("What is ") : -1].replace("x", "*"))
