"""The passes that lead from an input to a plan. `plan.py` lists them."""
