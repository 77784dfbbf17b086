"""Compression and archives: the layers that are taken off a file before its format reads it."""
