"""The formulas of the reference."""
