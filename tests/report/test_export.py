import csv
import re

import pandas as pd
import pytest
from markdown_it import MarkdownIt

from fairnorm_spark.errors import InputError
from fairnorm_spark.report.export import export_tables
from fairnorm_spark.report.wording import visible
from fairnorm_spark.storage.files import Location
from tests.report.results import HOSTILE, simulate

NAMES = (*HOSTILE, "@SUM(A1)", " -2+3", "x;=1+1")


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    result = simulate(groups=NAMES, systems=("=cmd",), impostors=2000, genuines=100)
    export_tables(result, Location.of(folder), ["csv", "markdown", "latex"])
    return folder


def test_csv_keeps_every_digit(tmp_path):
    result = simulate(systems=("a", "b"), targets=(None, 1e-2), impostors=5000)
    export_tables(result, Location.of(tmp_path), ["csv"])
    for name in ("summary", "groups"):
        numbers = result.tables[name].select_dtypes("number")
        read = pd.read_csv(tmp_path / f"{name}.csv", float_precision="round_trip")
        pd.testing.assert_frame_equal(read[numbers.columns], numbers, check_exact=True, check_dtype=False)
    wide = pd.read_csv(tmp_path / "table4-ethnicity.csv", float_precision="round_trip")
    own = result.summary.query("system == 'b'").merge(wide, on=["target_fmr", "method"])
    assert len(own) == 6
    assert own["werm"].equals(own["b werm"])


def test_table_4_marks_the_best_and_the_runner_up(tmp_path):
    result = simulate()
    export_tables(result, Location.of(tmp_path), ["markdown", "latex"])
    best, second = result.summary["werm"].nsmallest(2)
    markdown, latex = ((tmp_path / f"table4-ethnicity.{end}").read_text("utf-8") for end in ("md", "tex"))
    assert f" **{best:.4f}** (" in markdown
    assert f" *{second:.4f}* (" in markdown
    assert rf"\textbf{{{best:.4f}}}" in latex
    assert rf"\textit{{{second:.4f}}}" in latex


def test_no_csv_cell_is_a_formula(hostile):
    for file in hostile.glob("*.csv"):
        cells = [cell for row in csv.reader(file.read_text("utf-8").splitlines()) for cell in row]
        assert not [
            cell for cell in cells if re.match(r"\s*[=+@-]", cell) and not re.fullmatch(r"[-\d.e]+", cell)
        ]
    assert {"'=1+1", "女性 / 東アジア"} <= set(pd.read_csv(hostile / "groups.csv")["group"])


def test_markdown_shows_each_name_as_plain_text(hostile):
    tokens = MarkdownIt("commonmark").enable("table").parse((hostile / "groups.md").read_text("utf-8"))
    cells = [token.children for token in tokens if token.type == "inline"]
    assert {part.type for cell in cells for part in cell} == {"text"}
    assert {visible(name).strip() for name in NAMES} <= {
        "".join(part.content for part in cell) for cell in cells
    }


def test_latex_escapes_every_special_character(hostile):
    text = (hostile / "groups.tex").read_text("utf-8")
    assert r"\$x\_\$" in text
    assert "{[}red{]}" in text
    assert r"\_a\textbar{}b \& 50\% \#1 \textbackslash{}input\{x\} \{\{7{*}7\}\}" in text


def test_file_names_are_safe_and_distinct_even_where_case_is_ignored(tmp_path):
    protocols = ("a/b", "a-b", "A-B", "../../up", "女性", "男性", "x" * 300)
    result = simulate(
        protocols=protocols, methods=("baseline",), groups=("f", "m"), impostors=1000, genuines=50
    )
    files = export_tables(result, Location.of(tmp_path / "new"), ["csv", "csv"])
    assert len({file.name.lower() for file in files}) == len(files) == len(protocols) + 2
    assert all(re.fullmatch(r"[a-z0-9_-]{1,80}\.csv", file.name) for file in files)
    assert {path.name for path in (tmp_path / "new").iterdir()} == {file.name for file in files}


def test_an_unknown_format_writes_nothing(tmp_path):
    with pytest.raises(InputError, match="xlsx"):
        export_tables(simulate(), Location.of(tmp_path), ["csv", "xlsx"])
    assert not list(tmp_path.iterdir())
