import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from embed.errors import LookalikeError
from embed.sheet import read_sheet
from embed.sheet.names import Names
from tests.toy_model import write_noise

IDS = ["in/x/a.png", "in/café.png", "in/y/a.png"]
CLEAN = 'file,site,weight,code,ok\nx/a.png,"A, north",1.5,007,true\ncafé.png,,2,12,false\n'
EXPECTED = {
    "in/x/a.png": {"site": "A, north", "weight": 1.5, "code": "007", "ok": True},
    "in/café.png": {"site": None, "weight": 2, "code": "12", "ok": False},
}
EUROPEAN = "file;site;weight;code;ok\r\nx\\a.png;A, north;1,5;007;TRUE\r\ncafé.png;;2;12;FALSE\r\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",,\n") + ",,,,\n\n",
        "Stock, spring\n\n" + CLEAN,
        "Stock,spring,2024,by,Ann\n" + CLEAN,
        "Stock,spring,2024,by,Ann,draft\nName,Ann\n" + CLEAN,
        CLEAN.replace(",", ", ").replace(",  ", ", "),
        CLEAN.replace("é", "e\u0301").replace("x/a", "C:\\data\\in\\x\\a"),
        "".join(f"{n or ''},{line}\n" for n, line in enumerate(CLEAN.splitlines())),
        EUROPEAN,
        "sep=;\n" + EUROPEAN,
        EUROPEAN.replace(";", "\t").replace("1,5", "1.5"),
    ],
)
def test_every_way_of_saving_gives_the_same(text):
    assert read_sheet("m.csv", text.encode(), Names(IDS)) == (EXPECTED, [], "file")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.encode("utf-16"), "CSV UTF-8"),
        (b"", "no cell names"),
        (b"x/a.png,1\n", "first row"),
        (b"file,n\na.png,1\n", "line 2.*more of its path"),
        (b"file,n\nx/a.png,1\nin/x/a.png,2\n", "line 3.*other values"),
        (b"file,n,n\nx/a.png,1,2\n", "two columns"),
        (b"file,n\nx/a.png,1,2\n", "line 2.*no name"),
        (b'file,n\nx/a.png,"1,234"\n', "line 2.*two numbers"),
        (b"file;n\nx/a.png;1.234\n", "line 2.*two numbers"),
        (b'file,n\nx/a.png,"open\ny/a.png,2\n', "quotes"),
        (b"gone.png,North\nx/a.png,South\n", "first row"),
        (b"Lager,Mai\nBild,Ort\nx/a.png,S\n", "line 1 or line 2.*--key 'Lager' or --key 'Bild'"),
        (b"file,site,\ntbd,N,1\nx/a.png,S,2\n", "header could be"),
        (b"reference,file,defect\ny/a.png,x/a.png,dent\n", "'reference' and 'file'.*--key"),
        (b"reference,file,defect\ny/a.png,gone.png,dent\n", "'reference' and 'file'.*--key"),
        (b"SKU,Image1,Image2\n7,x/a.png,y/a.png\n8,caf\xc3\xa9.png,\n", "'Image1' and 'Image2'"),
        (b",file,n\nsku-7,x/a.png,1\n", "line 2: 'sku-7'.*no name"),
        (b"file,ean\nx/a.png,4.00638E+12\n", "line 2.*rounded"),
        (b"file;ean\ny/a.png;007\nx/a.png;4,00638E+12\n", "line 3.*rounded"),
        (b"file,n\nC:\\Pictures\\x\\a.png,1\n", "line 2.*another folder than 'in/x/a.png'"),
    ],
)
def test_what_is_ambiguous_is_refused(content, cause):
    with pytest.raises(LookalikeError, match=f"m.csv.*{cause}"):
        read_sheet("m.csv", content, Names(IDS))


def test_a_sheet_merges_into_the_metadata_and_reaches_filters(anywhere, tmp_path):
    path, sheet = write_noise(tmp_path / "in/a.png", 0), tmp_path / "m.csv"
    sheet.write_text("sku,image,year\n7,a.png,2020\n8,b.png,2021\n")
    counts = anywhere.add(path.parent, metadata=sheet)
    assert (counts["metadata"]["matched"], counts["metadata"]["unmatched"]) == (1, ["b.png"])
    assert not anywhere.search(path, filter={"site": "A"})["results"]
    sheet.write_text("image,year,site\na.png,,A\n")
    anywhere.load_metadata(sheet)
    anywhere.add(write_noise(path, 1).parent)
    [result] = anywhere.search(path, filter={"site": "A"})["results"]
    assert result["metadata"] == {"sku": 7, "site": "A"}


@pytest.mark.parametrize("gap", ["n/a", "NaN", "#DIV/0!"])
def test_a_gap_leaves_numbers_numbers_and_text_text(gap):
    text = f"file;n;region\nx/a.png;1\u202f234,5;EU\ny/a.png;{gap};{gap}\n"
    assert read_sheet("m.csv", text.encode(), Names(IDS)).metadata == {
        "in/x/a.png": {"n": 1234.5, "region": "EU"},
        "in/y/a.png": {"n": None, "region": gap},
    }


def read(text, ids=IDS, key=None):
    return read_sheet("m.csv", text.encode(), Names(ids), key)


@pytest.mark.parametrize(
    ("text", "key", "unmatched"),
    [
        (",file,site\n0,deleted.jpg,North\n1,x/a.png,South\n", "file", ["deleted.jpg"]),
        (",Bild,site\n0,deleted.jpg,North\n1,x/a.png,South\n", "Bild", ["deleted.jpg"]),
        (",file,site\n0,,North\n1,tbd,East\n2,x/a.png,South\n", "file", ["", "tbd"]),
        ("Lager\nBild,site\nx/a.png,South\n", "Bild", []),
        (",site\ndeleted.jpg,North\nx/a.png,South\n", "unnamed", ["deleted.jpg"]),
    ],
)
def test_neither_a_title_nor_a_row_of_data_becomes_the_header(text, key, unmatched):
    assert read(text) == read(text, key=key) == ({"in/x/a.png": {"site": "South"}}, unmatched, key)


def test_a_key_settles_the_header_and_the_column():
    text = "Lager,Mai,Ann\nSKU,Image1,Image2\n7,x/a.png,y/a.png\n"
    assert read(text, key="Image1").metadata == {"in/x/a.png": {"SKU": 7, "Image2": "y/a.png"}}
    assert read(text, key="Image2").metadata == {"in/y/a.png": {"SKU": 7, "Image1": "x/a.png"}}
    with pytest.raises(LookalikeError, match="no cell of the column 'SKU'"):
        read(text, key="SKU")
    with pytest.raises(LookalikeError, match="none of the columns 'file', 'site'"):
        read(CLEAN, key="fiel")


def test_numbers_that_happen_to_be_ids_are_not_the_key():
    ids = ["1", "2", "3", *IDS]
    from_r = '"","sku","site"\n"1",9,"East"\n"2",3,"North"\n"3",1,"South"\n'
    assert read(from_r, ids) == ({"3": {"site": "North"}, "1": {"site": "South"}}, ["9"], "sku")
    assert read("n,Bild\n1,x/a.png\n1,y/a.png\n", ids).key == "Bild"
    for text in ("row,sku,site\n1,2,N\n2,1,S\n", "sku,n\n1,2\n9,3\n", ",sku\n1,8\n2,9\n"):
        with pytest.raises(LookalikeError, match="--key"):
            read(text, ids)
    assert read(",site\n2,N\n", ids, "unnamed").metadata == {"2": {"site": "N"}}


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1.1", "1.10"], None),
        (["10²", "5"], None),
        (["①", "2"], None),
        (["+4930123456", "5"], None),
        (["1.10", "2.5"], [1.1, 2.5]),
        (["123 456", "5"], None),
        (["1\xa0234\xa0567", "1 234.5"], [1234567, 1234.5]),
        (["2", "2.0"], [2, 2]),
        (["−3", "１２"], [-3, 12]),
        (["6.02E+23", "4.5e+12"], [6.02e23, 4.5e12]),
    ],
)
def test_a_cell_is_a_number_only_if_nothing_is_lost(cells, values):
    metadata = read("file,v\nx/a.png,{}\ny/a.png,{}\n".format(*cells)).metadata
    assert [fields["v"] for fields in metadata.values()] == (values or cells)


@pytest.mark.parametrize(
    "text", ["file;Preis, netto\nx/a.png;1,5\n", "Preis, netto;file\n1,5;C:/in/x/a.png\n"]
)
def test_commas_in_every_row_do_not_hide_the_semicolons(text):
    assert read(text).metadata == {"in/x/a.png": {"Preis, netto": 1.5}}


@settings(max_examples=300)
@given(st.data())
def test_a_sheet_is_read_as_it_was_written_or_refused(data):
    words = st.sampled_from(["North", "a, b", "c;d", 'say "x"', "Stock"])
    key = data.draw(st.sampled_from(["file", "Bild"]))
    header = data.draw(st.permutations([key, "site", "Preis, netto"]))
    images = data.draw(st.permutations([*IDS, "gone.jpg", "tbd", ""]))
    records = [{name: data.draw(words) for name in header} | {key: image} for image in images]
    rows = [header, *([record[name] for name in header] for record in records)]
    if data.draw(st.booleans()):
        rows = [[number or "", *row] for number, row in enumerate(rows)]
    titles = data.draw(st.lists(st.lists(words, max_size=5), max_size=2))
    file = io.StringIO()
    csv.writer(file, delimiter=data.draw(st.sampled_from(",;\t"))).writerows(titles + rows)

    metadata = {record.pop(key): record for record in records}
    expected = {i: metadata[i] for i in IDS}, [i for i in images if i not in IDS], key
    assert read(file.getvalue(), key=key) == expected
    try:
        guessed = read(file.getvalue())
    except LookalikeError as error:
        guessed = str(error)
    assert guessed == expected or (key == "Bild" and "--key" in guessed)
