"""From a formula's text, in a closed grammar, to calls of terms and their variables."""
