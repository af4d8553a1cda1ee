name: gpnb
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  # The package
  - pytorch-cpu>=2.4
  - gpytorch>=1.14,<1.16
  - numpy>=2.0
  - scipy>=1.15
  - numba>=0.60
  - pandas>=2.2
  - filelock>=3.24
  - lazy_loader>=0.4
  - psutil
  - click
  - threadpoolctl
  - tqdm
  - optuna>=4.0
  - pyyaml
  - pyarrow
  - python-calamine
  - distributed
  # The workbook
  - jupyterlab>=4.2
  - ipykernel<7
  - ipywidgets>=8.1
  - matplotlib-base>=3.9
  - papermill>=2.6
  - nbconvert
  - latex2mathml
  # Tests, and the peers that they compare with
  - pytest
  - pytest-xdist
  - hypothesis
  - nbval>=0.11
  - ruff
  - mypy
  - scikit-learn
  - iminuit
  - openpyxl
  - hatchling
  - editables
  # conda-forge's uproot may come with an older awkward than it needs.
  - pip:
      - uproot>=5.6
