"""Everything that is read off a solution and its covariance: errors, tests, predictions and diagnostics."""
