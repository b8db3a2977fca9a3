"""All compiled code: arrays in, arrays out.

A vector kernel is built once for each instruction set, as `name_baseline`, `name_avx2` and so on.
Each topic's package resolves `name` to the best build that this machine can run.
"""
