"""Statistics that several families accumulate or solve for."""
