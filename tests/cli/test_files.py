import csv
import io
import json

import pytest

TEXTS = ["Café €5, “twice”", "two\nlines; one cell", 'say "hi"']


def table(delimiter=",", header=("id", "text"), end="\r\n"):
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter).writerows([header, *enumerate(TEXTS)])
    return out.getvalue().replace("\r\n", "\n").replace("\n", end)


def lines(**fields):
    return "".join(json.dumps(dict.fromkeys(fields, text)) + "\n\n" for text in TEXTS)


def read(noetic, folder, name, content, *options):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    done = noetic("run", "flows:echo", "--file", name, "--json", *options)
    return done, [json.loads(line)["output"] for line in done.out.splitlines()]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", table()),
        ("a.csv", table(";")),
        ("a.csv", table("|", end="\r")),
        ("a.tsv", table("\t")),
        ("a.txt", table("\t").encode("utf-16")),
        ("a.CSV", table().encode("utf-8-sig")),
        ("a.csv", table().encode("utf-16-be")),
        ("a.csv", table(";").encode("cp1252")),
        ("a.csv", "sep=;\n" + table(";")),
        ("a.csv", "Messages\nExported today, by support\n,\n" + table() + ",\n\n"),
        ("a.csv", table(header=(" ID", " Customer_Message "))),
        ("a.csv", table() + "id,text\n"),
        ("a.csv", 'Text\nCafé €5, “twice”\n"two\nlines; one cell"\nsay "hi"\n'),
        ("a.txt", "Support\n" + table()),
        ("a.jsonl", lines(Text=1)),
        ("a.txt", lines(message=1).encode("utf-16")),
        ("a.json", json.dumps(TEXTS, indent=2)),
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_result(noetic, folder, name, content):
    done, outputs = read(noetic, folder, name, content)
    assert (done.code, outputs) == (0, TEXTS), done.err


def test_a_text_file_has_one_input_a_line(noetic, folder):
    assert read(noetic, folder, "a.txt", 'Message\n\n "a, b \n')[1] == ["Message", '"a, b']


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no rows"),
        ("text\n", "no rows"),
        ("id,note\n1,hi\n", "--column"),
        ("tweet,label\nHow do I pay?,question\nIt broke,bug\n", "line 2 may be the header"),
        ("text,Text\na,b\n", "2 columns"),
        (b"PK\x03\x04...", "workbook"),
        (b"text\n\x00\x01\x00\x00\x00\x00", "not text"),
        ("text\n Привет, мой заказ не пришёл\n".encode("cp1251"), "--encoding"),
        ("text\ncafé\n".encode() + "café\n".encode("cp1252"), "line 2 is UTF-8 and line 3 is not"),
        ("text\n" + "x" * 1_000_001, "line 2"),
    ],
    ids=range(10),
)
def test_a_file_that_cannot_be_read_names_the_cause(noetic, folder, content, cause):
    done, outputs = read(noetic, folder, "a.csv", content)
    assert (done.code, outputs) == (2, [])
    assert cause in done.err


@pytest.mark.parametrize(("name", "header"), [("a.txt", []), ("a.csv", ["text"])])
@pytest.mark.parametrize("place", range(3))
def test_a_sentence_that_names_a_column_is_not_a_header(noetic, folder, name, header, place):
    texts = ["Hello", "Where, oh where, is it?"]
    texts.insert(place, "No title, description, size, or price")
    assert read(noetic, folder, name, "\n".join(header + texts))[1] == texts


def test_options_settle_what_is_ambiguous(noetic, folder):
    content = "id,Заметка\n1,Привет\n".encode("cp1251")
    options = ("--encoding", "cp1251", "--column", "заметка")
    assert read(noetic, folder, "a.csv", content, *options)[1] == ["Привет"]
    assert read(noetic, folder, "a.csv", "From,May\nid,text\n1,a", "--column", "text")[1] == ["a"]


@pytest.mark.parametrize(
    ("name", "content", "bad_lines"),
    [
        ("a.csv", 'id,text\n1,a\n2,x,y\n3,\n4,"x" y\n5,b\n6,"open\nend', [3, 4, 5, 7]),
        ("a.jsonl", '"a"\n{"text":\n{"note": 1}\n{"text": 1}\n{"text": "b"}', [2, 3, 4]),
    ],
)
def test_a_bad_row_is_reported_by_line_and_the_rest_go_on(noetic, folder, name, content, bad_lines):
    done, outputs = read(noetic, folder, name, content)
    assert (done.code, [output for output in outputs if output]) == (1, ["a", "b"])
    assert [int(line.split()[2][:-1]) for line in done.err.splitlines()] == bad_lines
