"""Turns files into hashes for a plan, and into parcels for a load. Nothing here writes.

hashing    fetches files and takes their `fingerprints`
pipeline   fetches files, in groups made by `grouping`, and yields `parcels` ahead of their use
rehearsing runs that pipeline for its outcomes alone
reader     what `rows` and `raw` share; `pinning` holds both to the bytes that were hashed
parsing    bytes to typed rows, with `checks` and `hindsight`
"""
