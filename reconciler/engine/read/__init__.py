"""Turns files into hashes for a plan, and into rows for a load. Nothing here writes."""
