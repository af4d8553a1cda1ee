import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import gpnb
from gpnb.io import source
from gpnb.io.times import typed_time, unix_seconds

CLEAN = "time,peak,error\n2020-01-17 10:00:00,1439.5,4.25\n2020-01-18 11:30:00,1441.25,4.5\n"
SECONDS = [1579255200, 1579347000]


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "t.csv").write_bytes(text.encode(encoding))
        return gpnb.read_table(tmp_path / "t.csv")

    return read


def with_times(first, second):
    return CLEAN.replace("2020-01-17 10:00:00", first).replace("2020-01-18 11:30:00", second)


SPELLINGS = {
    "clean": CLEAN,
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "thousands points": CLEAN.replace(",", ";").replace(".", ",").replace(";14", ";1.4"),
    "thousands commas": CLEAN.replace("1439.5", '"1,439.5"').replace("1441.25", '"1,441.25"'),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces under a commented header": "# run 7, detector 1\n# " + CLEAN.replace(" ", "T").replace(",", "   "),
    "Windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "title": "Calibration 2020,,\nRun,17,\n\n" + CLEAN,
    "units row": CLEAN.replace("error\n", "error\nUTC,ch,ch\n"),
    "empty rows": CLEAN.replace("\n", "\n\n,,\n"),
    "names": CLEAN.replace("time,peak,error", " Time (UTC), PEAK [ch] ,Error"),
    "trailing separator": CLEAN.replace("5\n", "5,\n"),
    "joined files": CLEAN.replace("4.25\n", "4.25\ntime,peak,error\n"),
    "zones": with_times("2020-01-17T11:00+01:00", "2020-01-18T11:30Z"),
    "named offsets": with_times("2020-01-17 11:00 UTC+1", "2020-01-18 06:30 GMT-0500"),
    "day first": with_times("17.01.2020 10:00", "18.01.2020 11:30"),
    "month first": with_times("1/17/20 10:00 AM", "1/18/20 11:30 AM"),
    "month names": with_times("17 Jan 2020 10:00", "18 Jan 2020 11:30"),
    "digits": with_times("20200117100000", "20200118113000"),
    "seconds": with_times("1579255200", "1579347000.0"),
    "milliseconds": with_times("1579255200000", "1579347000000"),
    "nanoseconds": with_times("1579255200000000000", "1579347000000000000"),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_files_as_people_save_them(read, name):
    table = read(SPELLINGS[name])
    assert_allclose(table.times("time"), SECONDS, rtol=1e-15)
    assert_array_equal([table.numbers("peak"), table.numbers("error")], [[1439.5, 1441.25], [4.25, 4.5]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("peak", "mu"), "no column 'peak'. Its columns are: time, mu, error"),
        (CLEAN.replace("error", "peak"), "2 columns named 'peak'"),
        ("title\n\n" + CLEAN.replace("1441.25", "14x1"), "line 5, column 'peak': '14x1'"),
        (CLEAN.replace("1439.5", "oops") + CLEAN[16:], "line 2, column 'peak': 'oops'"),
        (CLEAN.replace("1441.25", "1441,25") + CLEAN[16:], "line 3: 4 fields"),
        (CLEAN.replace("1439.5", "1439,5,0") + CLEAN[16:], "line 2: 5 fields"),
        (CLEAN.replace("1439.5,", "") + CLEAN[16:], "line 2: 2 fields"),
        ("time;peak\n1579255200;1,439\n1579347000;1,441\n", "decimal mark or a thousands"),
        ("time;peak\n1579255200;125.000\n1579347000;950\n", "line 2.*decimal mark or a thousands"),
        (CLEAN + "#VALUE!,1.5,2.5\n", "line 4, column 'time'"),
        (CLEAN + "# time,error,peak\n" + CLEAN[16:], "line 4: the header is repeated in another order"),
        (with_times("2020-12-01", "13/01/2020"), "mixed"),
        (with_times("43847.5", "43848.5"), "spreadsheet"),
        (with_times("01/02/2020", "03/02/2020"), "day or its month first"),
        (with_times("2020-01-17T11:00+01:00", "2020-01-18 11:30"), "line 3, column 'time'.*has no zone"),
        (with_times("10:00", "11:30"), "no date"),
        (with_times("2020-01-17", "2020-02-30"), "line 3.*cannot be read"),
        (with_times("0.5", "1.5"), "time_format"),
        (with_times("20-01-15", "20-01-16"), "year first or last"),
        ("", "no rows of numbers"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(read, text, message):
    with pytest.raises(ValueError, match=message):
        table = read(text)
        table.times("time"), table.numbers("peak")


def test_options_settle_what_is_ambiguous(read):
    ambiguous = read(with_times("01/02/2020", "03/02/2020"))
    assert np.diff(ambiguous.times("time", time_format="%d/%m/%Y")) == 2 * 86400
    assert_array_equal(read(with_times("0.5", "1.5")).times("time", time_format="h"), [1800, 5400])
    assert_array_equal(read(CLEAN).times("time", "Europe/Paris"), np.subtract(SECONDS, 3600))
    with pytest.raises(ValueError, match="changes its clocks"):
        read(with_times("2020-10-25 02:30", "2020-10-26 02:30")).times("time", "Europe/Paris")


def test_missing_cells_and_missing_header(read):
    assert np.isnan(read(CLEAN.replace("4.25", "").replace("4.5", "n/a") + CLEAN[16:]).numbers("error")[:2]).all()
    assert_array_equal(read(CLEAN[16:]).numbers("1"), [1439.5, 1441.25])


def test_other_encodings_and_sizes_are_refused(read, monkeypatch):
    with pytest.raises(ValueError, match="not UTF-8"):
        read(CLEAN, "utf-16")
    monkeypatch.setattr(source, "MAX_BYTES", 10)
    with pytest.raises(ValueError, match="limit"):
        read(CLEAN)


@given(
    st.lists(
        st.tuples(*[st.floats(-1e12, 1e12).filter(lambda v: v == 0 or abs(v) > 1e-200)] * 2), min_size=1, max_size=20
    ),
    st.sampled_from([(",", "."), (";", ","), ("\t", ","), ("\t", "."), (" ", ".")]),
)
def test_what_pandas_writes_reads_back(tmp_path_factory, rows, marks):
    path = tmp_path_factory.mktemp("table") / "t.csv"
    pd.DataFrame([(0.5, 0.25), *rows], columns=["a", "b"]).to_csv(path, sep=marks[0], decimal=marks[1], index=False)
    table = gpnb.read_table(path)
    assert_allclose(np.column_stack([table.numbers("a"), table.numbers("b")])[1:], rows, rtol=1e-9)


@pytest.mark.parametrize("unit", ["D", "s", "ms", "ns"])
def test_datetimes_of_every_unit(unit):
    assert unix_seconds(np.array(["2020-01-17"], dtype=f"datetime64[{unit}]"))[0] == 1579219200


@pytest.mark.parametrize(
    "name",
    [
        "drift/perkeo3_sn_peaks.csv",
        "drift/perkeo3_sn_two_positions.csv",
        "drift/cms_ecal_xtal54000_2016.csv",
        "events/cms_zmumu_2011.csv",
    ],
)
def test_real_files_agree_with_pandas(reference_data, name):
    expected, table = pd.read_csv(reference_data / name), gpnb.read_table(reference_data / name)
    for column in expected.select_dtypes("number").filter(regex="^(?!Unnamed)"):
        assert_array_equal(table.numbers(column), expected[column])


def test_a_stray_comma_in_another_column_changes_no_number(read):
    table = read("time\tpeak\terror\tflag\n2020011510\t440.123\t0.5\t1,2\n2020011511\t440.672\t0.512\t3\n")
    assert_array_equal(table.numbers("peak"), [440.123, 440.672])
    assert_array_equal(table.times("time"), [1579082400, 1579086000])


def test_a_pattern_takes_error_columns_only_if_it_asks_for_them(read):
    table = read("peak_2,peak_2_err,peak_10,peak_10_err\n1.5,2.5,3.5,4.5\n")
    assert (table.matching("peak_*"), table.matching("peak_*_err")) == (
        ["peak_2", "peak_10"],
        ["peak_2_err", "peak_10_err"],
    )


@pytest.mark.parametrize(
    "header",
    ["peak_a,peak_b,err_b,err_a", "peak_1,peak_10,err 10,err 01", "PeakLeft,PeakRight,err_right (ch),err_left (ch)"],
)
def test_columns_are_paired_by_name(read, header):
    assert read(f"{header}\n1,2,0.2,0.1\n").frame("err*", like="peak*").to_numpy().tolist() == [[0.1, 0.2]]


def test_one_column_finds_its_partner_in_a_family(read):
    assert list(read("peak_0,peak_2,err_0,err_2\n1,2,3,4\n").frame("err_*", like="peak_2")) == ["err_2"]


def test_a_column_without_a_partner_is_named(read):
    with pytest.raises(ValueError, match="belongs to 'peak_1'"):
        read("peak_0,peak_1,err_0,err_2\n1,2,3,4\n").frame("err_*", like="peak_*")


@pytest.mark.parametrize(
    ("text", "time_format"),
    [("02/01/2020 10:00", "%d/%m/%Y %H:%M"), ("01/02/2020 10:00", "%m/%d/%Y %H:%M"), ("2020-01-02 10:00", "%d/%m/%Y")],
)
def test_a_typed_time_is_read_like_the_files(text, time_format):
    assert typed_time(text, "Europe/Berlin", time_format) == pd.Timestamp("2020-01-02 09:00", tz="UTC")
