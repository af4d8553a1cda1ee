"""Classifiers, deep kernels, deep GPs and GP-LVMs: stacks of GPyTorch's sparse GPs, with one training loop."""
