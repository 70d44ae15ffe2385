"""The search for good settings. Only `advice.py` imports Optuna."""
