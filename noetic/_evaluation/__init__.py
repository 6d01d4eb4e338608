"""Measuring and calibrating decisions on labelled examples."""
