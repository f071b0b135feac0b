"""Results in words: errors, warnings, summaries and tables."""
