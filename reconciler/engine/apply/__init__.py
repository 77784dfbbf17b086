"""Carries out a plan.

project     locks, plans, asks, writes each target, and then does `copies` and `consuming`
table       one table's share: renames and drops, then loads
tracking    outcomes to the report, the history and `reject_files`
"""
