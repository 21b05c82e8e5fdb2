"""Sparkplug B: the metrics of edge nodes and their devices, as products."""
