import re

import nbformat
import pytest
from lab import BROWSER, open_notebook, running_notebook, wait_for_kernel

pytestmark = [pytest.mark.slow, pytest.mark.skipif(BROWSER is None, reason="there is no Chromium on the PATH")]


@pytest.fixture
def expect():
    return pytest.importorskip("playwright.sync_api").expect


def test_a_gain_slider_changes_the_map_in_jupyterlab(repository, tmp_path, expect):
    with running_notebook(repository / "notebooks/03_spatial_map.ipynb", tmp_path) as page:
        explorer = page.locator(".jp-OutputArea-output", has_text="Your best so far")
        explorer.scroll_into_view_if_needed()
        picture, loss = explorer.locator("img"), explorer.locator("b")
        pixels, untuned = picture.screenshot(), loss.inner_text()
        explorer.locator(".noUi-base").nth(6).click(position={"x": 40, "y": 2})
        expect(loss).not_to_have_text(untuned, timeout=30_000)
        page.wait_for_timeout(500)
        assert picture.screenshot() != pixels
        assert page.locator("[data-mime-type='application/vnd.jupyter.stderr']").count() == 0


def test_an_explorer_is_a_picture_and_a_hint_wherever_it_is_not_alive(repository, tmp_path, expect):
    def expect_explorers(alive):
        expect(page.locator(".gpnb-explorer:visible")).to_have_count(alive, timeout=30_000)
        expect(page.locator(".gpnb-hint:visible")).to_have_count(2 - alive, timeout=30_000)
        stills = ".jp-OutputArea-child:has(+ .jp-OutputArea-child .gpnb-hint) img:visible"
        expect(page.locator(stills)).to_have_count(2 - alive)
        expect(page.get_by_text(re.compile("Error displaying|Loading widget")).locator("visible=true")).to_have_count(0)

    with open_notebook(repository / "notebooks/01_gp_intro.ipynb", tmp_path) as page:
        expect_explorers(alive=0)
        page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells')")
        expect_explorers(alive=2)
        page.evaluate("jupyterapp.shell.currentWidget.context.save()")
        page.evaluate("jupyterapp.shell.currentWidget.sessionContext.shutdown()")
        page.reload()
        wait_for_kernel(page)
        expect(page.get_by_text("model not found")).to_have_count(2, timeout=60_000)  # there, but hidden
        expect_explorers(alive=0)


def test_a_double_click_on_the_panel_acts_once(repository, tmp_path, expect):
    notebook = nbformat.read(repository / "notebooks/08_experiment_tuning.ipynb", 4)
    (parameters,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", []))
    parameters.source += '\nbounds = ["hv:800:1200"]'
    nbformat.write(notebook, tmp_path / "mine.ipynb")
    (folder := tmp_path / "lab").mkdir()
    with running_notebook(tmp_path / "mine.ipynb", folder) as page:
        panel = page.locator(".gpnb-explorer")
        panel.get_by_role("button", name="This setting failed").dblclick()
        expect(panel.locator("tbody tr")).to_have_count(1, timeout=30_000)
        panel.get_by_label("value").fill("3.5")
        panel.get_by_role("button", name="Record").dblclick()
        expect(panel.locator("tbody tr").first).to_contain_text("3.5", timeout=30_000)
        page.wait_for_timeout(2000)
        expect(panel.locator("tbody tr")).to_have_count(2)
        expect(panel).not_to_contain_text("must be a number")
