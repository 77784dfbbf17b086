"""Turns text cells into typed rows: matches headers to declared columns, casts values and finds bad rows."""
