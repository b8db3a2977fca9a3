"""Validation and conversion of parameters, arrays, tables, targets and fitted state."""
