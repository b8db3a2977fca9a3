"""The base classes of estimators, and what meta-estimators share."""
