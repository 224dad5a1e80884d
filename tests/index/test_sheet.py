import pytest

from embed.errors import LookalikeError
from index.sheet import read_sheet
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
        CLEAN.replace(",", ", ").replace(",  ", ", "),
        CLEAN.replace("é", "e\u0301").replace("x/a", "C:\\data\\in\\x\\a"),
        "".join(f"{n or ''},{line}\n" for n, line in enumerate(CLEAN.splitlines())),
        EUROPEAN,
        "sep=;\n" + EUROPEAN,
        EUROPEAN.replace(";", "\t").replace("1,5", "1.5"),
    ],
)
def test_every_way_of_saving_gives_the_same(text):
    assert read_sheet("m.csv", text.encode(), IDS) == (EXPECTED, [])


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
    ],
)
def test_what_is_ambiguous_is_refused(content, cause):
    with pytest.raises(LookalikeError, match=f"m.csv.*{cause}"):
        read_sheet("m.csv", content, IDS)


def test_a_sheet_merges_into_the_metadata_and_reaches_filters(anywhere, tmp_path):
    path, sheet = write_noise(tmp_path / "in/a.png", 0), tmp_path / "m.csv"
    sheet.write_text("sku,image,year\n7,a.png,2020\n8,b.png,2021\n")
    counts = anywhere.add(path.parent, metadata=sheet)
    assert counts["metadata"] == {"matched": 1, "unmatched": ["b.png"]}
    assert not anywhere.search(path, filter={"site": "A"})["results"]
    sheet.write_text("image,year,site\na.png,,A\n")
    anywhere.load_metadata(sheet)
    anywhere.add(write_noise(path, 1).parent)
    [result] = anywhere.search(path, filter={"site": "A"})["results"]
    assert result["metadata"] == {"sku": 7, "site": "A"}


@pytest.mark.parametrize("gap", ["n/a", "NaN", "#DIV/0!"])
def test_a_gap_leaves_numbers_numbers_and_text_text(gap):
    text = f"file;n;region\nx/a.png;1\u202f234,5;EU\ny/a.png;{gap};{gap}\n"
    assert read_sheet("m.csv", text.encode(), IDS).metadata == {
        "in/x/a.png": {"n": 1234.5, "region": "EU"},
        "in/y/a.png": {"n": None, "region": gap},
    }
