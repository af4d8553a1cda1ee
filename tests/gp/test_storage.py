import json
import subprocess
import sys

import gpytorch
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpnb

X = np.linspace(0, 10, 30)
Y = np.sin(X) + 0.1 * np.cos(37 * X**2)


def test_a_new_process_predicts_the_same(tmp_path):
    kernel = gpnb.Mirror(gpnb.RBF(name="even"), 1.0) * gpnb.Periodic(gpnb.Fixed(6.3)) + gpnb.Linear(origin=5)
    post = gpnb.GP(kernel).fit(X, Y, 0.05)
    post.save(tmp_path / "model")
    code = "import gpnb; p = gpnb.load('model').predict([0.3, 12]); print([p.mean.tolist(), p.std.tolist()])"
    printed = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, check=True).stdout
    assert_array_equal(json.loads(printed), [post.predict([0.3, 12]).mean, post.predict([0.3, 12]).std])
    assert repr(gpnb.load(tmp_path / "model")) == repr(post)


def test_a_mean_function_is_asked_for_and_checked(tmp_path):
    post = gpnb.GP(gpnb.RBF(1, 1), mean=np.cos).condition(X, Y, ycov=0.01 * np.eye(30) + 0.01)
    post.save(tmp_path / "model")
    with pytest.raises(ValueError, match="mean="):
        gpnb.load(tmp_path / "model")
    with pytest.raises(ValueError, match="mean that was passed"):
        gpnb.load(tmp_path / "model", mean=np.sin)
    assert_array_equal(gpnb.load(tmp_path / "model", mean=np.cos).predict(X).mean, post.predict(X).mean)


def test_a_foreign_kernel_is_asked_for_and_checked(tmp_path):
    post = gpnb.GP(gpnb.FromGPyTorch(gpytorch.kernels.MaternKernel(1.5))).fit(X, Y)
    post.save(tmp_path / "model")
    with pytest.raises(ValueError, match="kernel="):
        gpnb.load(tmp_path / "model")
    with pytest.raises(ValueError, match="kernel that was passed"):
        gpnb.load(tmp_path / "model", kernel=gpytorch.kernels.MaternKernel(2.5))
    again = gpnb.load(tmp_path / "model", kernel=gpytorch.kernels.MaternKernel(1.5))
    assert_array_equal(again.predict(X).std, post.predict(X).std)


def test_format_1_opens(repository):
    post = gpnb.load(repository / "tests/stored/model_format_1.npz")
    assert_allclose(post.predict(X).mean, gpnb.GP(gpnb.Matern(1.5)).fit(X, Y, 0.05).best.predict(X).mean, atol=1e-4)


def test_newer_damaged_and_pickled_files_are_refused(tmp_path):
    np.savez(tmp_path / "newer.npz", model=json.dumps({"format": 99}))
    with pytest.raises(ValueError, match="format 99"):
        gpnb.load(tmp_path / "newer.npz")
    np.savez(tmp_path / "pickled.npz", model=np.array([print], dtype=object))
    (tmp_path / "text.npz").write_text("time,peak")
    for name in "pickled.npz", "text.npz":
        with pytest.raises(ValueError, match="not saved by gpnb"):
            gpnb.load(tmp_path / name)


def test_format_1_of_a_sparse_model_opens(repository):
    assert_allclose(
        gpnb.load(repository / "tests/stored/sparse_model_format_1.npz").predict(X).mean, np.sin(X), atol=0.1
    )
