"""An old file gives the numbers that it gave when it was saved.

`stored/numbers.json` holds what `numbers_of` gave for each file, under the release that wrote that file. Never refresh
an entry. A new format gets a new file and a new entry.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpnb

STORED = Path(__file__).parent / "stored"
X = np.linspace(-0.5, 6.5, 8)


def band(prediction):
    return {"mean": prediction.mean, "std": prediction.std, "std_observed": prediction.std_observed}


def of_drift(drift):
    times = np.linspace(drift.times[0], drift.times[-1], 8)
    average, best_fit = drift.average(times[1], times[5]), drift.posterior.predict(times)
    numbers = {"average": average.value, "its error": average.error, "reference": drift.reference}
    numbers |= {"best mean": best_fit.mean, "best std": best_fit.std, "time scale": drift.time_scale}
    return numbers | band(drift.correction(times)) | {"steps": drift.steps[["size", "error"]].to_numpy()}


def of_gp(post, x):
    integral = post.integrate(x[1], x[5])
    numbers = {name: parameter.value for name, parameter in post.params.items()}
    numbers |= {"log L": post.log_likelihood, "integral": integral.value, "its error": integral.error}
    return numbers | band(post.predict(x)) | {"covariance": post.covariance(x[2:5])}


def numbers_of(path):
    if "drift" in path.name:
        return of_drift(gpnb.load_drift(path))
    if "gains" in path.name:
        gains = gpnb.load_gains(path)
        return {"gains": gains.gains, "covariance": gains.covariance, "scales": gains.scales}
    model = gpnb.load(path)
    if "classifier" in path.name:
        return {"probabilities": model.probabilities(X)}
    if "outputs" in path.name:
        return band(model.predict(X, "b")) | {"correlations": model.correlations.to_numpy()}
    if "latent" in path.name:
        return band(model.predict(model.positions[:4])) | {"positions": model.positions[:4]}
    if "deep" in path.name:
        return band(model.predict(X)) | {"log density": model.log_density(X, np.sin(X))}
    return of_gp(model, np.column_stack([X, X[::-1]]) if "two_inputs" in path.name else X)


@pytest.mark.parametrize("path", sorted(STORED.rglob("*.npz")), ids=lambda path: path.stem)
def test_a_stored_file_gives_its_numbers_also_when_saved_again(path, tmp_path):
    expected = json.loads((STORED / "numbers.json").read_text())[path.name]
    gpnb.load(path).save(tmp_path / path.name)
    in_float32 = "classifier" in path.name or "latent" in path.name
    for found in numbers_of(path), numbers_of(tmp_path / path.name):
        for name, numbers in expected.items():
            size = np.max(np.abs(numbers), initial=0)
            assert_allclose(
                np.ravel(found[name]), numbers, atol=(1e-4 if in_float32 else 1e-7) * size, rtol=0, err_msg=name
            )
