"""Logs as people save them."""

import numpy as np
import pandas as pd
import pytest

from adaptctl import InputError
from adaptctl.formats.log import read_log
from tests.models import MACHINE

CLEAN = "unit,action,wear\na,run,0.5\na,mend,\nb,run,-1.25\nb,run,12\n"


def read(source):
    return read_log(source, "wear", "action", "unit", timing="control-first")


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "log.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


def assert_clean(named):
    np.testing.assert_array_equal(named.log.outputs, [0.5, np.nan, -1.25, 12])
    assert named.log.controls.tolist() == [1, 0, 1, 1] and named.controls == ("mend", "run")
    assert named.log.starts.tolist() == [0, 2] and named.family == "gaussian"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("\n", ",\n") + ",,,\n\n",
        CLEAN.replace("b,run,12", '  \n,,\n"b","run","1.2e1"'),
        CLEAN.replace("mend,", "mend,N/A").replace("-1", "\N{MINUS SIGN}1"),
        CLEAN.replace("unit,action,wear", "Unit ,ACTION,Wear"),
        "Wear\n\nExported, by someone\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        f"```csv\n{CLEAN}```\n",
    ],
)
def test_spellings_of_one_file_read_alike(saved, text):
    assert_clean(read(saved(text)))


def test_tables_and_arrays_read_like_the_file(saved, tmp_path):
    frame = pd.read_csv(saved(CLEAN))
    frame.astype({"action": "category"}).to_parquet(tmp_path / "log.parquet")
    for source in (frame, frame.convert_dtypes(), frame.to_dict("list"), tmp_path / "log.parquet"):
        assert_clean(read(source))
    controls = [["run", "mend"], ["run", "run"]]
    assert_clean(read_log([[0.5, None], [-1.25, 12]], control=controls, timing="control-first"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("unit,action,wear\n", "no rows"),
        (CLEAN.replace("wear", "waer"), "no column 'wear'. Did you mean 'waer'"),
        (CLEAN.replace("\n", ",1\n").replace("wear,1", "wear,wear"), "2 columns are named 'wear'"),
        (
            "Title\n" + CLEAN.replace("b,run,12", "\nb,run,about 12"),
            "line 7, column 'wear': 'about 12'",
        ),
        (CLEAN.replace("12", "inf"), "line 5, column 'wear': inf is not a finite"),
        (CLEAN.replace("12", '"1,200"'), "decimals or thousands"),
        (CLEAN.replace("-1.25", "-1,25"), "line 4: has 4 cells"),
        (CLEAN.replace("-1.25", '"-1.25'), "line 4: is not valid CSV"),
        (CLEAN.replace("a,mend", "a,"), "line 3, column 'action': the control is missing"),
        (CLEAN.replace("a,mend", ",mend"), "line 3, column 'unit'"),
        (CLEAN.replace("b,run,12", "b,Run,12"), "two spellings"),
        (CLEAN + CLEAN, "line 6: repeats the header"),
        (CLEAN + "Total,,11.25\n", "line 6: looks like a row of totals"),
        (CLEAN.replace("mend", "répare").encode("cp1252"), "line 3: is not UTF-8"),
        (b"PAR1 and then nothing", "damaged Parquet"),
    ],
)
def test_faults_are_named_with_their_place(saved, text, message):
    with pytest.raises(InputError, match=f"log.csv.*{message}"):
        read(saved(text))


def test_a_blank_line_in_one_column_is_ambiguous(saved):
    with pytest.raises(InputError, match="line 3: is blank"):
        read_log(saved("y\n1.5\n\n2\n"), "y")
    for text in ("y\n1.5\nNA\n2\n\n", 'y\n1.5\n""\n2\n', "y\n1,5\nNA\n2"):
        np.testing.assert_array_equal(read_log(saved(text), "y").log.outputs, [1.5, np.nan, 2])


def test_a_models_names_are_matched_by_name_or_index():
    table = {"y": ["scrap", "Fine", None], "u": [1, 0, 1.0]}
    log = read_log(table, "y", "u", timing="output-first", model=MACHINE).log
    np.testing.assert_array_equal(log.outputs, [2, 0, np.nan])
    assert log.controls.tolist() == [-1, 1, 0]
    with pytest.raises(InputError, match=r"row 1 .* no output 'flawd'. Did you mean 'flawed'"):
        read_log(
            table | {"y": ["fine", "flawd", "fine"]}, "y", "u", timing="output-first", model=MACHINE
        )


def test_the_family_is_guessed_only_where_it_is_plain():
    assert read_log([10, 2, 2.0]).outputs == ("2", "10")
    assert read_log([True, "TRUE", "False", None]).outputs == ("false", "true")
    assert read_log(["b", "a"]).outputs == ("a", "b")
    assert read_log(np.arange(40)).family == "categorical"
    with pytest.raises(InputError, match="counts, readings or codes"):
        read_log(np.arange(5, 40))
    with pytest.raises(InputError, match="is not a count"):
        read_log([1, 2.5], family="poisson")
