"""Plots and HTML pages, made from plain tables."""
