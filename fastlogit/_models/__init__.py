"""One folder for each model beyond the plain logit. Only `_objective/registry.py` names them."""
