"""Shift-Tab is the manual: every public name has a full docstring, and every example in the package runs."""

import doctest
import inspect
import pkgutil
import re
import shutil
from functools import cache, cached_property
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import gpnb
from gpnb.analyses.scan.detector import Detector
from gpnb.analyses.spectra.signals import gaussian
from gpnb.io.samples import sample_path


def optimizer_with_readings():
    optimizer = gpnb.Optimizer({"hv": (800, 1200)}, rng=0)
    for hv in 800, 900, 1000, 1100, 1200:
        optimizer.tell({"hv": hv}, 10 + ((hv - 1030) / 100) ** 2, error=0.2)
    return optimizer


# What an example may use without making it, as in docs/api.md.
GIVEN = {
    "x": lambda: np.linspace(0, 10, 40),
    "y": lambda: np.random.default_rng(0).normal(np.sin(given("x")), 0.1),
    "post": lambda: gpnb.GP(gpnb.Matern(1.5)).fit(given("x"), given("y")),
    "table": lambda: gpnb.read_table(sample_path("simulated_drift.csv")),
    "drift": lambda: gpnb.fit_drift(given("table").times("time"), *map(given("table").numbers, ["peak", "error"])),
    "drifts": lambda: gpnb.fit_drifts(given("table").times("time"), *map(given("table").frame, ["peak", "error"])),
    "runs": lambda: given("drift").runs(["2020-01-10", "2020-01-13"], ["2020-01-12", "2020-01-14"], [4e8, 1e8]),
    "scan": lambda: Detector().scan(2000, rng=0),
    "tuned": lambda: gpnb.tune_gains(given("scan"), rng=0),
    "optimizer": optimizer_with_readings,
    "study": lambda: optimizer_with_readings().study,
    "edges": lambda: np.linspace(100, 160, 31),
    # A falling spectrum, with 800 events in a peak at 125.
    "counts": lambda: np.random.default_rng(0).poisson(
        4000 * np.exp(-(given("edges")[1:] - 100) / 40) + 800 * gaussian(given("edges"), 125, 1.7)
    ),
    "background": lambda: gpnb.fit_background(given("edges"), given("counts")),
    "search": lambda: given("background").search(1.7, rng=0, toys=20),
    "unfolded": lambda: gpnb.unfold(given("counts"), 0.8 * np.eye(30), given("edges")),
}
#: Examples change these, so each gets its own.
CHANGED = {"optimizer"}
made_once = cache(lambda name: GIVEN[name]())


def given(name):
    return GIVEN[name]() if name in CHANGED else made_once(name)


def public_objects():
    """The names of `gpnb`, the classes that they return, and the same for the members of all those classes."""
    found = {name: getattr(gpnb, name) for name in gpnb.__all__}
    waiting = list(found.values())
    for thing in waiting:
        if inspect.isclass(thing):
            for name, member in inspect.getmembers_static(thing):
                function = getattr(member, "fget", None) or getattr(member, "func", None) or member
                if (
                    name[0] != "_"
                    and name != "formula"
                    and inspect.isfunction(function)
                    and function.__module__.startswith("gpnb")
                ):
                    found[function.__qualname__] = member
                    waiting.append(function)
        elif inspect.isclass(result := thing.__annotations__.get("return")) and result.__module__.startswith("gpnb"):
            waiting += [] if result in waiting else [result]
    return found


PUBLIC = public_objects()
SET_WHEN_COMBINED = {"label", "scale"}


@pytest.mark.parametrize("name", sorted(PUBLIC))
def test_a_public_name_has_a_full_docstring(name):
    """A property needs only its sentence. So does a method that is there for other modules, and says so."""
    text = inspect.getdoc(thing := PUBLIC[name])
    assert text
    if not isinstance(thing, property | cached_property) and not text.startswith("Internal: "):
        signature = inspect.signature(thing)
        described = text.partition("Parameters\n---")[2].partition("Examples\n---")[0]
        for parameter in signature.parameters.keys() - {"self"} - SET_WHEN_COMBINED:
            assert re.search(rf"(?m)^([*\w]+, )*\**{parameter}\b", described), parameter
        assert inspect.isclass(thing) or signature.return_annotation is None or "Returns\n---" in text
        assert "Examples\n---" in text


def modules_with_examples():
    modules = [import_module(found.name) for found in pkgutil.walk_packages(gpnb.__path__, "gpnb.")]
    return [module.__name__ for module in modules if ">>>" in Path(module.__file__).read_text()]


@pytest.mark.parametrize("module", modules_with_examples())
def test_the_examples_give_what_they_show(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(sample_path("simulated_drift.csv"), "peaks.csv")
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for test in doctest.DocTestFinder().find(import_module(module), extraglobs={"gpnb": gpnb, "np": np}):
        words = set(re.findall(r"\w+", "".join(example.source for example in test.examples)))
        test.globs |= {name: given(name) for name in words & GIVEN.keys()}
        runner.run(test)
    assert not runner.failures
