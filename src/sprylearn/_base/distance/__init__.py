"""Drivers of the distance kernels: metrics, neighbor indexes and k-means."""
