"""Compares files with receipts to make a plan, and applies the plan."""
