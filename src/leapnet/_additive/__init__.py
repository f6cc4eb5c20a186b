"""Models whose linear predictor is a sum of terms, whatever their outcome."""
