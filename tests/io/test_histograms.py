from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import uproot
import yaml
from hypothesis import given, strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import gpnb
from gpnb.io.histogram import density_step

EDGES, COUNTS = np.array([1.0, 2, 4, 7, 11]), np.array([50.0, 31, 0, 7])


@pytest.fixture
def read(tmp_path):
    def read(text, name="h.csv", **options):
        (tmp_path / name).write_text(text)
        return gpnb.read_histogram(tmp_path / name, **options)

    return read


@pytest.mark.parametrize(
    ("text", "edges"),
    [
        ("low,high,fit,Observed\n1,2,9,50\n2,4,9,31\n4,7,9,0\n7,11,9,7\n", EDGES),
        ("Spectrum\n\nbin;From;To;N\n3;7;11;7\n0;1,0;2;50\n1;2;4;31\n2;4;7;0\n", EDGES),
        ("1 2 50 3.3\n2 4 31 2.2\n4 7 0 1.1\n7 11 7 0.1\n", EDGES),
        ("mass,counts\n1.5,50\n2.5,31\n3.5,0\n4.5,7\n", [1, 2, 3, 4, 5]),
        ("counts,low,high\n50,1,2\n31,2,4\n0,4,7\n7,7,11\n", EDGES),
        ("Time from start [s],Bin content\n1.5,50\n2.5,31\n3.5,0\n4.5,7\n", [1, 2, 3, 4, 5]),
        ("sep=;\n#: name: T\nx;x LOW;x HIGH;y\n1,5;1;2;50\n3;2;4;31\n;;;\n5;4;7;0\n9;7;11;7,0\n", EDGES),
        ("low edge,counts\n1,50\n2,31\n3,0\n4,7\n", [1, 2, 3, 4, 5]),
    ],
)
def test_tables_of_bins(read, text, edges):
    histogram = read(text)
    assert_allclose(histogram.edges, edges)
    assert_array_equal(histogram.values, COUNTS)
    assert histogram.error is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("low,high,a,b\n1,2,3,4\n2,3,4,5\n", "Give column, as one of: a, b"),
        ("low,high,n\n1,3,3\n2,4,4\n", "overlaps"),
        ("low,high,n\n1,2,3\n1,2,4\n", "same bin"),
        ("x,n\n1,30\n2,40\n5,9\n", "not evenly spaced"),
        ("low,high,n\n1,2,3\n2,3,4\n3,4,many\n", "line 4, column 'n'"),
    ],
)
def test_unclear_tables_are_refused(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("header", "errors", "total"),
    [
        ("bin,counts,error", "3", 3),
        ("x,y,dy", "3", 3),
        ("x,data,data_err", "3", 3),
        ("x,counts,error (%)", "1.5", 3),
        ("x,counts,err_low,err_high", "2,4", 3),
        ("x,counts,stat,sys", "3,4", 5),
    ],
)
def test_errors_as_people_name_them(read, header, errors, total):
    histogram = read(header + "".join(f"\n{i},{100 * (i + 1)},{errors}" for i in range(3)))
    assert_allclose([histogram.edges[0], histogram.values[1], histogram.error[1]], [-0.5, 200, total])


def test_gaps_and_events_that_are_left_out_are_counted(read):
    assert "1 bin(s) have no value" in read("low,high,n\n1,2,3\n2,3,4\n5,6,1\n").notes[0]
    events = read("m,weight\n1.5,2\n1.6,-1\n3,3\n,1\n99,1\n", column="m", bins=[1, 2, 4])
    assert_allclose([events.values, events.error], [[1, 3], [5**0.5, 3]])
    assert sum(note.startswith("1 row(s)") for note in events.notes) == 2


def test_numpy_root_and_archives_agree(tmp_path):
    x, y = np.random.default_rng(0).uniform(1, 11, (2, 500))
    for made in np.histogram(x, EDGES), np.histogram2d(x, y, (EDGES, [1, 6, 11])), np.histogramdd([x, y], (3, 2)):
        with uproot.recreate(tmp_path / "h.root") as file:
            file["spectra/mass"] = made
        axes = made[1] if isinstance(made[1], list) else made[1:]
        np.savez(tmp_path / "h.npz", counts=made[0], **{f"edges{i}": edges for i, edges in enumerate(axes)})
        for source in made, f"{tmp_path}/h.root:spectra/mass", tmp_path / "h.npz":
            histogram = gpnb.read_histogram(source)
            assert_array_equal(histogram.values, made[0])
            assert_allclose(np.concatenate(histogram.axes), np.concatenate(axes))
            assert histogram.error is None


def test_weights_and_overflow_of_a_uhi_histogram(tmp_path):
    boost = pytest.importorskip("boost_histogram")
    filled = boost.Histogram(boost.axis.Variable(EDGES), storage=boost.storage.Weight())
    filled.fill([1.5, 1.5, 3, 50], weight=[3, 4, 0.5, 2])
    with uproot.recreate(tmp_path / "h.root") as file:
        file["h"] = filled
    for histogram in map(gpnb.read_histogram, (filled, tmp_path / "h.root")):
        assert_allclose([histogram.values, histogram.error], [[7, 0.5, 0, 0], [5, 0.5, 0, 0]])
        assert histogram.notes == ("2 entries in the underflow and overflow were left out.",)


@pytest.mark.parametrize(
    ("name", "step"),
    [
        ("Events", None),
        ("Events / bin", None),
        ("data/MC", None),
        ("data / dijet fit", None),
        ("observed data [Events / GeV]", 1),
        ("Entries / (500 MeV)", 0.5),
        (r"Events / 10\,GeV", 10),
        (r"$\mathrm{d}\sigma/\mathrm{d}\varphi^*$ [pb]", 1),
    ],
)
def test_densities_are_known_by_their_label(name, step):
    assert density_step(name, "m [GeV]") == step


@given(st.lists(st.tuples(st.floats(0.1, 10), st.floats(-1e6, 1e6), st.floats(0, 50)), min_size=1, max_size=10))
def test_hepdata_in_yaml_and_csv_reads_back(tmp_path_factory, rows):
    widths, values, percent = np.transpose(rows)
    edges, folder = np.cumsum([0, *widths]).tolist(), tmp_path_factory.mktemp("hepdata")
    bins = [{"low": low, "high": high} for low, high in pairwise(edges)]
    errors = [
        [{"symerror": f"{p}%", "label": "a"}, {"asymerror": {"plus": 2, "minus": ""}, "label": "b"}] for p in percent
    ]
    cells = [{"value": value, "errors": error} for value, error in zip(values.tolist(), errors, strict=True)]
    table = {
        "independent_variables": [{"header": {"name": "x"}, "values": bins}],
        "dependent_variables": [{"header": {"name": "y"}, "values": cells}],
    }
    (folder / "h.yaml").write_text(yaml.dump(table))
    lines = [f"0,{b['low']},{b['high']},{v},{p}%,-{p}%,2," for b, v, p in zip(bins, values, percent, strict=True)]
    (folder / "h.csv").write_text("\n".join(["#: name: T", "x,x LOW,x HIGH,y,a +,a -,b +,b -", *lines]))
    for histogram in (gpnb.read_histogram(folder / name) for name in ("h.yaml", "h.csv")):
        assert_allclose([histogram.values, histogram.edges[1:]], [values, edges[1:]])
        assert_allclose(histogram.errors["a"], [-abs(values) * percent / 100, abs(values) * percent / 100])
        assert_allclose(histogram.error, np.hypot(values * percent / 100, 1))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[" * 10**5 + "]" * 10**5, "20 levels"),
        ("a0: &a0 [1, 1]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(60)), "aliases"),
        ("dependent_variables: !!python/object/apply:os.getcwd []", "not plain YAML"),
        ("dependent_variables: 3\nindependent_variables: []", "form of a HEPData table"),
    ],
    ids=["deep", "aliases", "code", "form"],
)
def test_bad_yaml_is_refused(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text, "h.yaml")


# File, column, bins, the first two edges, and the first value with its errors, as read by eye from the file's text.
REAL = [
    ("hepdata/1396331-yaml__data1.yaml", "2.0 TO 2.5", 18, (0, 1), 365, {"stat": (-3, 3), "sys": (-25, 30)}),
    ("hepdata/csv__table_9_unpacked_comma.csv", "Expected Background", 12, (200, 225), 0, {"error": (0, 0)}),
    (
        "hepdata/ins1397637__Table1.yaml",
        None,
        8,
        (300, 350),
        4.97,
        {"stat": (-0.13419, 0.13419), "sys": (-0.7455, 0.7455)},
    ),
    (
        "hepdata/yaml_inf__figure-aux_001.yaml",
        None,
        12,
        (-np.inf, 1200),
        0.67909,
        {"statistical": (-2.1168e-4, 2.1174e-4)},
    ),
    ("spectra/HEPData-ins1849964-v2-Dielectron_mass_distribution.yaml", None, 117, (60, 65), 3090.4, {}),
    ("spectra/atlas_139fb_ee.dat", None, 99, (225, 232.51), 16815, {}),
    ("spectra/atlas_2012_hgg_digitised.dat", None, 30, (100, 102), 3569, {"error": (-59.74111, 59.74111)}),
    ("spectra/atlas_37fb_dijet.csv", None, 92, (1100, 1133), 1070590, {}),
]


@pytest.mark.parametrize(("name", "column", "bins", "edges", "value", "errors"), REAL)
def test_real_histograms(reference_data, name, column, bins, edges, value, errors):
    histogram = gpnb.read_histogram(reference_data / name, column)
    assert (len(histogram.values), *histogram.edges[:2], histogram.values[0]) == (bins, *edges, value)
    assert list(histogram.errors) == list(errors)
    for label, shifts in errors.items():
        assert_allclose(np.array(histogram.errors[label])[:, 0], shifts)


def test_real_files_without_a_histogram(reference_data):
    for name in "csv__table_1.csv", "yaml_full__data1.yaml":
        table = gpnb.read_table(reference_data / "hepdata" / name)
        assert table.numbers("SIG(fiducial) [FB]").tolist() == [25.4, 29.8, 12.7]
        assert table.numbers("sys,lumi -").tolist() == [-1, -1.2, -0.5]
        with pytest.raises(ValueError, match="points, and no bins"):
            gpnb.read_histogram(table.source)
    with pytest.raises(ValueError, match=r"no table, but describes those in: Table1\.yaml"):
        gpnb.read_table(reference_data / "hepdata/ins1283183__submission.yaml")
    path = reference_data / "spectra/atlas_139fb_ee_resolution.dat"
    assert_allclose(gpnb.read_table(path).frame("*"), np.loadtxt(path))


def test_real_densities_and_root_histograms(reference_data):
    counts, _ = gpnb.read_histogram(next((reference_data / "spectra").glob("HEPData*"))).per_bin()
    assert_allclose(counts, np.round(counts), rtol=1e-4)
    assert np.isnan(gpnb.read_histogram(reference_data / REAL[0][0], "4.0 TO 4.5").values[-1])
    path = reference_data / "root/uproot-histograms.root"
    for name in "one", "two", "three":
        with uproot.open(path) as file:
            assert gpnb.read_histogram(f"{path}:{name}").values.sum() == file[name].member("fEntries")
    events = reference_data / "events/cms_zmumu_2011.csv"
    assert gpnb.read_histogram(events, "M", bins=[60, 90, 120]).values[0] == (pd.read_csv(events)["M"] < 90).sum()
