"""From draws to each patient's curves."""
