"""Threads, memory, progress, random numbers and warnings."""
