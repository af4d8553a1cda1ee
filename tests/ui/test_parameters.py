import pytest
from hypothesis import example, given, settings, strategies as st

from gpnb.ui.parameters import as_argument, checked_parameters


def check(kind, value, cells=("", "imports", "defaults", "# Parameters\nbudget = 1\n")):
    return checked_parameters({"__annotations__": {"budget": kind}, "budget": value, "In": list(cells)})["budget"]


@pytest.mark.parametrize(
    ("kind", "passed", "expected"),
    [
        ("bool", "false", False),
        ("bool", True, True),
        ("int", 1e6, 10**6),
        ("float", 2, 2.0),
        ("float", "4e-05", 4e-5),
        ("list[float]", "[1, 2.5]", [1.0, 2.5]),
        ("list[float]", 3, [3.0]),
        ("list[str]", "a, 'b c'", ["a", "b c"]),
        ("list[str]", "", []),
    ],
)
def test_what_papermill_passes_is_converted(kind, passed, expected):
    assert repr(check(kind, passed)) == repr(expected)


@pytest.mark.parametrize(
    ("kind", "passed"), [("int", 2.5), ("int", "many"), ("bool", "maybe"), ("str", 7), ("float", None)]
)
def test_the_wrong_kind_is_refused(kind, passed):
    with pytest.raises(TypeError, match="budget must be"):
        check(kind, passed)


def test_a_missing_tag_is_noticed():
    with pytest.raises(RuntimeError, match="no cell tagged"):
        check("int", 1, ["", "# Parameters\nbudget = 5\n", "defaults"])


@settings(max_examples=300)
@given(st.lists(st.text("a7 ,'\"[]()\\$", min_size=1, max_size=5), max_size=3))
@example(["PMT 1 (ch)", "PMT 2 (ch)"])
@example(["q[0]", "q[1]"])
def test_any_list_of_names_survives_a_command_line(names):
    assert check("list[str]", as_argument(names)) == names


@pytest.mark.parametrize("typed", ["PMT 1 (ch),PMT 2 (ch)", "[PMT 1 (ch), PMT 2 (ch)]", "'PMT 1 (ch)', 'PMT 2 (ch)'"])
def test_a_name_keeps_its_bracket(typed):
    assert check("list[str]", typed) == ["PMT 1 (ch)", "PMT 2 (ch)"]
