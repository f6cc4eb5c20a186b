"""What the scikit-learn classes share."""
