"""Gain drift and PMT gain tuning, with their simulators."""
