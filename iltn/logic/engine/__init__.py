"""How formulas become tensor programs: the plain evaluator, and the planner built on it."""
