"""Works out what an apply has to do. Nothing here writes to a source or a target.

project    plans every table: its `schema_changes`, `destinations`, and for a repair `auditing` and `deep_audit`
mapping    plans one mapping: `scanning`, then `diff`, then `failures` and `rehearsal`
diff       a pure function, over `matching` and `duplicates`
takers     which mappings have a file, for `after`
work       the outcome
"""
