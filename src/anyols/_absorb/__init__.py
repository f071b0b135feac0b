"""Fixed effects: project them out, and give the solver what is left (Frisch-Waugh-Lovell)."""

from anyols._absorb.estimation import check_absorbable, no_derivative, solve_within
from anyols._absorb.references import References
from anyols._absorb.within import demean
