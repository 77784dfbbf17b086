"""List, hash, diff, apply. From the commands down:

drift, drafting, destroying, previewing, inspection   what the other commands do
applying      carries out a plan, here or on a `cluster`
planning      lists, hashes and diffs
executor      where files are hashed and loaded
loading       writes parcels, in transactions
reading       turns files into hashes, or into parcels of rows
session       what one command has open: `feeds`, and for each target a `store` with its `writer`
report        plans and results as plain data, with `entries`, `saved_plans` and `settings`
"""
