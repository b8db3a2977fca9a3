"""What every model shares: input, parameters, tables, threads, progress, and model files."""
