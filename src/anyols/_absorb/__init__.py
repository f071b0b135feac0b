"""Fixed effects: project them out, and give the solver what is left (Frisch-Waugh-Lovell)."""
