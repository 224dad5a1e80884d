"""Lists out to a spreadsheet, and sheets of products in."""

import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from embed.errors import LookalikeError
from embed.sheet.escapes import unescaped
from index import cli
from index.spreadsheet import to_csv
from tests.commands import call
from tests.toy_model import write_noise


def cells(answer):
    content = to_csv(answer)
    assert content.startswith(b"\xef\xbb\xbf")
    return [*csv.reader(io.StringIO(content.decode("utf-8-sig"), newline=""))]


@pytest.mark.parametrize(
    ("value", "cell"),
    [
        *((text, f"'{text}") for text in ["=1+1", "+49", "-x", "@SUM(A1)", " =A1", "\tx", '="a"']),
        *((text, f'="{text}"') for text in ["007", "1e5", "1/2", "MARCH1", "TRUE", "12:30 pm"]),
        *((text, text) for text in ['a,"b"\nc', "é 日本", "A-100", "it's", "e2", "may"]),
        *[(-1.5, "-1.5"), (10**16, f'="{10**16}"'), (True, "true"), (["é", 1], '["é", 1]')],
    ],
)
def test_text_stays_text(value, cell):
    header, row = cells({"results": [{"id": "a", "metadata": {"=f": value, "id": None}}]})
    assert (header, row) == (["id", "'=f", "metadata.id"], ["a", cell, ""])


@given(st.text("='\"+-@ \t1ae,\n", min_size=1))
def test_no_text_is_lost_or_runs(text):
    [cell] = cells({"images": [{"id": text}]})[1]
    assert unescaped(cell) == text
    assert not cell.lstrip().startswith((*"+-@", "=")) or cell == f'="{text}"' != '="""'


def test_products_join_on_a_folder_and_on_a_field(anywhere, tmp_path):
    for seed, name in enumerate(["007/a", "007/b", "A-1/a", "new/a"]):
        write_noise(tmp_path / f"shop/{name}.png", seed)
    (tmp_path / "p.csv").write_text("price;SKU\n1,5;007\n2;A-1\n3;gone\n")
    counts = anywhere.add(tmp_path / "shop", metadata=tmp_path / "p.csv", on="folder")["metadata"]
    assert counts == {"key": "SKU", "matched": 3, "unmatched": ["gone"]}
    assert anywhere.get("shop/007/b.png")["metadata"] == {"SKU": "007", "price": 1.5}
    assert anywhere.load_metadata(b"replaces,sku\nA-1,007\n007,x\n", on="SKU")["matched"] == 2
    assert anywhere.count({"replaces": "A-1", "SKU": "007"}) == 2
    for content, on, cause in [(b"SKU,a\n007,1\n007,2", "SKU", "other"), (b"a,b\n1,2", "x", "'x'")]:
        with pytest.raises(LookalikeError, match=cause):
            anywhere.load_metadata(content, on=on)


def test_every_list_goes_to_a_file_whole_and_comes_back(empty, tmp_path, capsys):
    def index(*arguments):
        status, printed, notes = call(cli.main, capsys, *arguments)
        assert status == 0, notes
        return printed

    ids, out = ["=a", *map(str, range(119))], tmp_path / "list.csv"
    images = [write_noise(tmp_path / f"{n}.png", n % 119).name for n in range(120)]
    metadata = [{"code": str(n), "note": "-x", "price": n + 0.5} for n in range(120)]
    manifest = json.dumps({"ids": ids, "images": images, "metadata": metadata})
    (tmp_path / "new.json").write_text(manifest, "utf-8-sig")
    assert index("upsert-many", tmp_path / "new.json") == "120 stored, 0 broken\n"
    for command, rows in [
        (["search", "--id", "1", "--group-by", "note"], 1),
        (["search-many", "--ids", '["1", "2"]', "-k", 3, "--exclude", "1"], 6),
        (["clusters"], 7),
        (["duplicates"], 2),
        (["outliers"], 120),
        (["models"], 1),
        (["list"], 120),
    ]:
        assert index(*command, "--out", out) == f"{rows} rows in {out}\n"
        assert len(out.read_text("utf-8-sig").splitlines()) == 1 + rows
    before = empty.images(limit=None)
    empty.upsert_many(ids, replace=True)
    index("metadata", out, "--key", "id")
    assert empty.images(limit=None) == before
    assert json.loads(index("get", "=a", "--json"))["metadata"] == metadata[0]
    assert index("remove", "--filter", '{"price": {"$gt": 20}}') == "100 removed\n"
    assert index("count") == "20\n"
