"""Files to arrays, and results to files."""
