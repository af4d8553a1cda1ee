import pytest
from lab import BROWSER, running_notebook


@pytest.mark.slow
@pytest.mark.skipif(BROWSER is None, reason="there is no Chromium on the PATH")
def test_a_gain_slider_changes_the_map_in_jupyterlab(repository, tmp_path):
    expect = pytest.importorskip("playwright.sync_api").expect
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
