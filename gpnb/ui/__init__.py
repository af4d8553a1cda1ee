"""Plots and widgets: the only home of matplotlib and ipywidgets."""
