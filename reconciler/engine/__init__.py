"""List, hash, diff, apply. From the commands down:

applying   carries out a plan; `drift`, `drafting`, `destroying`, `inspection` and `previewing` are the other commands
planning   lists, hashes and diffs, and `holds` what is destructive
executor   where files are read: here, or on a `cluster`
loading    writes parcels, in transactions; `joint` is the one for what has to commit together
reading    turns files into hashes, or into parcels of rows
session    what one command has open: `feeds`, and for each target a `store` with its `writer`
report     plans and results as plain data, with `entries`, `saved_plans` and `settings`
"""
