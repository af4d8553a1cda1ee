"""Time from a key press on a slider to the new picture, measured inside Chromium on a real JupyterLab."""

import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import print_table

ROOT = Path(__file__).parent.parent
sys.path.append(str(ROOT / "tests"))

PRESS = """async (output, key) => {
    const start = performance.now();
    const loaded = new Promise(done => output.querySelector('img').addEventListener('load', done, {once: true}));
    output.querySelector('.noUi-handle').dispatchEvent(new KeyboardEvent('keydown', {key}));
    await loaded;
    return performance.now() - start;
}"""
EXPLORERS = {
    "01_gp_intro": {"prior": 0, "posterior": 1},
    "04_svgp_surrogates": {"inducing": 0},
    "02_gain_drift": {"window": 0},
    "03_spatial_map": {"peak fit": 1, "gains": 2},
}


def rows():
    from lab import running_notebook

    for notebook, explorers in EXPLORERS.items():
        with (
            tempfile.TemporaryDirectory() as folder,
            running_notebook(ROOT / f"notebooks/{notebook}.ipynb", Path(folder)) as page,
        ):
            for name, index in explorers.items():
                output = page.locator(".jp-OutputArea-output:has(.widget-image)").nth(index)
                output.scroll_into_view_if_needed()
                times = []
                for key in ["ArrowRight", "ArrowLeft"] * 15:
                    page.wait_for_timeout(150)
                    times.append(output.evaluate(PRESS, key))
                yield notebook, name, f"{np.median(times):.0f}", f"{np.quantile(times, 0.9):.0f}"


if __name__ == "__main__":
    print_table(("notebook", "explorer", "median, ms", "9 of 10 within, ms"), rows())
