import codecs
import json
import re
import tracemalloc
from collections import Counter
from functools import partial
from pathlib import Path

import openpyxl
import pandas as pd
import pytest

from interp.data import columns, reader
from interp.data.reader import read_statements
from interp.data.splits import split
from interp.data.table import Schema
from interp.errors import InputError

PUBLISHED = Path(__file__).parents[3] / "shared/data/llama_eval_points.jsonl"

ROWS = [
    ("Bogotá is in Colombia", True),
    ("Paris, France; or not", False),
    ("-3 + 5 = 2", True),
    ("=1+1 is 3", False),
    ("NA", False),
    ("007", True),
    ('"Hamlet" is by Molière', False),
    ("two\nlines", True),
]
FRAME = pd.DataFrame(ROWS, columns=["statement", "label"])
CLEAN = FRAME.to_csv(index=False)


@pytest.fixture
def saved(tmp_path):
    def save(content, name="facts.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


def read(source, **options):
    return [(s.text, s.label) for s in read_statements(source, **options)]


WRITERS = {
    "facts.csv": lambda path: FRAME.to_csv(path),
    "facts.tsv": lambda path: FRAME.to_csv(path, sep="\t", index=False),
    "facts.txt": lambda path: FRAME.to_csv(path, sep="\t", index=False),
    "facts.jsonl": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "facts.parquet": lambda path: FRAME.set_index("statement").to_parquet(path),
    "facts.xlsx": lambda path: FRAME.to_excel(path, startrow=2, startcol=1),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_kind_of_file_gives_the_same_statements(tmp_path, name):
    WRITERS[name](tmp_path / name)
    statements = read_statements(tmp_path / name)
    assert [(s.text, s.label, s.format, s.group) for s in statements] == [
        (text, label, "facts", text) for text, label in ROWS
    ]


@pytest.mark.parametrize("orient", ["records", "columns", "index", "split", "table"])
def test_json_in_each_orientation(saved, orient):
    assert read(saved(FRAME.to_json(orient=orient, indent=1), "facts.json")) == ROWS


def test_json_numbers_stay_as_written(saved):
    assert read(saved('{"text": [1.50], "true": [1]}', "a.json")) == [("1.50", True)]


def test_a_data_frame_with_numeric_labels_and_an_empty_row():
    frame = FRAME.astype({"label": float}).reindex(range(len(ROWS) + 1))
    assert read(frame.rename(columns={"statement": "Claim", "label": "Correct"})) == ROWS


@pytest.mark.parametrize(
    "content",
    [
        FRAME.to_csv(sep=";", index=False),
        "sep=|\n" + FRAME.to_csv(sep="|", index=False),
        CLEAN.encode("utf-8-sig"),
        FRAME.to_csv(sep="\t").encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("á", "a\u0301"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "My facts; draft 2\nStatement,\n\n" + CLEAN + ",\n\n",
        CLEAN.replace("statement,label", " STATEMENT , Label "),
        CLEAN.replace("NA,", "statement,label\nNA,"),
    ],
    ids=lambda content: "",
)
def test_a_file_as_people_save_it(saved, content):
    assert read(saved(content)) == ROWS


@pytest.mark.parametrize(
    ("encoding", "texts"),
    [
        ("cp1252", ["¿Está São Paulo en España?", "Die Straße kostet 5 €", "L\u2019été à Nîmes"]),
        ("cp1251", ["Москва является столицей России", "Волга впадает в Чёрное море"]),
        ("cp1250", ["Łódź leży w środkowej Polsce", "Wisła wpływa do Morza Bałtyckiego"]),
        ("cp932", ["日本の首都は東京です", "富士山は北海道にあります"]),
        ("gb18030", ["中国的首都是北京", "长江是世界上最长的河流"]),
        ("mac_roman", ["Die Hauptstadt von Österreich ist Zürich", "Molière a écrit un poème"]),
    ],
)
def test_a_code_page_is_recognised_and_named(saved, capsys, encoding, texts):
    content = "statement;label\n" + "".join(f"{text};1\n" for text in texts)
    assert read(saved(content.encode(encoding))) == [(text, True) for text in texts]
    named, line = re.search(r"read as (\S+), as in '(.*)'", capsys.readouterr().err).groups()
    assert codecs.lookup(named).name == codecs.lookup(encoding).name and line == f"{texts[0]};1"


@pytest.mark.parametrize("last", ["Café", "~{ab~} and +ADw-"])
def test_unicode_is_read_to_its_end_with_no_notice(saved, capsys, last):
    rows = "".join(f"{n} {'is a number ' * 20},1\n" for n in range(1000))
    assert read(saved(f"text,label\n{rows}{last},0\n"))[-1] == (last, False)
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    "words",
    [
        *("TRUE/FALSE", "1.0/0.0", "1,00/0,00", "1E+00/0E+00", "Yes/No", "WAHR/FALSCH"),
        *("VRAI/FAUX", "VERDADERO/FALSO", "WAAR/ONWAAR", "PRAWDA/FAŁSZ", "ИСТИНА/ЛОЖЬ"),
        *("DOĞRU/YANLIŞ", "真/假"),
    ],
)
def test_labels_as_spreadsheets_spell_them(saved, words):
    true, false = words.split("/")
    assert read(saved(f"text;label\na;{true}\nb;{false}\n")) == [("a", True), ("b", False)]


def test_quotes_that_were_never_escaped_stay_text(saved):
    content = 'statement\tlabel\n"Hamlet" is a play\t1\nHe is 5" tall\t0\n"say \\"hi\\"" \t1\n'
    expected = [('"Hamlet" is a play', True), ('He is 5" tall', False), ('say "hi"', True)]
    assert read(saved(content, "facts.tsv")) == expected


def test_the_sheet_with_the_header_is_read_and_others_are_named(tmp_path, capsys):
    book = openpyxl.Workbook()
    book.active.append(["About these data"])
    for title in ("first", "second"):
        sheet = book.create_sheet(title)
        sheet.append(["statement", "label"])
        sheet.append([title, True])
    book.save(tmp_path / "facts.xlsx")
    assert read(tmp_path / "facts.xlsx") == [("first", True)]
    assert "not 'second'" in capsys.readouterr().err


def test_flags_name_any_column(saved):
    path = saved("Satz,ok,topic,who,part\na,1,x,g,my_train\nb,0,y,h,Validation\n")
    statements = read_statements(
        path,
        statement_column="satz",
        label_column="ok",
        format_column="topic",
        group_column="who",
        split_column="part",
    )
    assert [tuple(vars(s).values()) for s in statements] == [
        ("a", True, "x", "g", "train", None),
        ("b", False, "y", "h", "test", None),
    ]


def test_repeats_are_kept_reported_and_join_their_groups(saved, capsys):
    statements = read_statements(saved("text,label,group\na,1,x\nA.,1,y\nb,0,y\nc,0,z\n"))
    assert [s.group for s in statements] == ["x", "x", "x", "z"]
    assert "Repeats: 1 of 4 rows" in capsys.readouterr().err


def test_labels_can_be_left_out_where_none_are_needed(saved):
    expected = [("Well, a", None), ("b", None)]
    assert read(saved("statement\nWell, a\nb\n"), require_labels=False) == expected
    assert read(saved("Well, a\n\nb\n", "lines.txt"), require_labels=False) == expected
    assert read(saved(json.dumps(["Well, a", "b"]), "a.json"), require_labels=False) == expected
    assert read(saved("text,label\na,\nb,0\n"), require_labels=False) == [("a", None), ("b", False)]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "Title\n\ntext,label\na,1\n\nb,maybe\n", r"a\.csv, row 6: .*'maybe'"),
        ("a.csv", "text,label\na,1\nb,2\n", r"a\.csv, row 3: .*'2'"),
        ("a.csv", "text,label\na,1\nb\n", r"a\.csv, row 3: .*holds nothing"),
        ("a.csv", "text,label\na,1\n,0\n", r"a\.csv, row 3: the column 'text' is empty"),
        ("a.csv", "text,label\na,1\nb,1\na,0\n", r"'a' has both labels.*row 2.*a\.csv, row 4"),
        ("a.csv", "text,label\nWell, a,1\n", r"a\.csv, row 2: '1' lies beyond"),
        ("a.csv", 'text,label\n"a,1\nb,0\n"c",1\n', r"a\.csv, row 2: a quote is never closed"),
        ("a.csv", "text,label\n\n", r"a\.csv has no rows"),
        ("a.csv", "", r"a\.csv has no rows"),
        ("a.csv", "foo;bar\na;1\n", r"columns are 'foo', 'bar'.*--statement-column"),
        ("a.csv", "text\na\n", r"--label-column"),
        ("a.csv", "text,label,label\na,1,0\n", r"2 columns named 'label'"),
        ("a.csv", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(range(256)), r"a\.csv is not text"),
        ("a.jsonl", '{"text":"a","label":1}\n\n{"text":"b","label":7}', r"jsonl, row 3: .*'7'"),
        ("a.jsonl", '{"text":"a","label":1}\n{"text":', r"a\.jsonl, line 2: not valid JSON"),
        ("a.json", '[{"text":"a","label":1}, 5]', r"a\.json, row 2: .*not an object"),
        ("a.json", '[{"text":"\\ud83d","label":1}]', r"a\.json: .*surrogate"),
        ("a.json", "[]", r"a\.json has no rows"),
        ("a.xlsx", b"PK\x03\x04 cut short", r"a\.xlsx is damaged"),
        ("a.parquet", b"PAR1 cut short", r"a\.parquet is damaged"),
    ],
)
def test_an_error_names_the_file_row_and_value(saved, name, content, message):
    with pytest.raises(InputError, match=message):
        read_statements(saved(content, name))


@pytest.mark.parametrize(
    ("rows", "message"),
    [("a,1,train\na,1,test\n", r"both train.*row 2.*row 3"), ("a,1,7\n", r"row 2: .*'7'")],
)
def test_a_split_column_that_cannot_be_followed_is_refused(saved, rows, message):
    with pytest.raises(InputError, match=message):
        read_statements(saved("text,label,split\n" + rows), split_column="split")


@pytest.mark.parametrize("name", ["facts.csv", "facts.jsonl", "facts.parquet", "facts.xlsx"])
@pytest.mark.parametrize("limit", ["max_bytes", "max_rows", "MAX_CHARACTERS"])
def test_each_limit_is_enforced(tmp_path, monkeypatch, limit, name):
    WRITERS[name](tmp_path / name)
    if limit == "MAX_CHARACTERS":
        monkeypatch.setattr(columns, limit, 7)
    else:
        monkeypatch.setattr(reader, "Schema", partial(Schema, **{limit: 7}))
    with pytest.raises(InputError, match=f"{name}.*limit of"):
        read_statements(tmp_path / name)


def test_a_missing_file_or_a_folder_is_refused(tmp_path):
    for path in (tmp_path / "none.csv", tmp_path):
        with pytest.raises(InputError, match="Cannot read"):
            read_statements(path)


@pytest.mark.skipif(not PUBLISHED.exists(), reason="the first paper's statements are not here")
def test_the_first_papers_statements_replay_with_its_split():
    statements = read_statements(PUBLISHED, format_column="dataset", split_column="split")
    assert Counter(s.format for s in statements) == {"arithmetic": 600, "capital": 300}
    rows = pd.read_json(PUBLISHED, lines=True)
    assert [s.label for s in statements] == rows["correct"].tolist()
    held_out = [s.text for s in split(statements)[1] if s.format == "arithmetic"]
    assert held_out == rows["statement"][rows["split"] == "arith_test"].tolist()


def test_a_small_file_takes_little_memory(saved):
    path = saved(CLEAN)
    tracemalloc.start()
    read_statements(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < Schema.max_bytes / 20


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ('statement\tlabel\n"To be is a verb\t1\nCats bark\t0\nA foot is 12"\t1\nA\t0', "row 2"),
        ("statement,label,format\nA,1,Capitals\nB,0,capitals", "formats 'Capitals' and 'capitals'"),
        ("statement,label,group\nA,1,Peru\nB,0,PERU", "groups 'Peru' and 'PERU'"),
        ('{"text": "A", "label": 1, "group": 1}\n{"text": "B", "label": 0, "group": 1.0}', "'1.0'"),
        (CLEAN, None),
        ("statement,label,group\nA,1,1\nB,0,10\nC,0,1.5", None),
    ],
)
def test_swallowed_rows_and_lookalike_names_get_a_notice(saved, capsys, content, said):
    read_statements(saved(content))
    notices = capsys.readouterr().err
    assert said in notices if said else not notices
