"""The options of formats whose records are nested."""

from reconciler.options import Count, Name, OneOrMany, Options


class Flattening(Options):
    depth: Count = 0
    """How many levels of objects become columns; deeper ones stay whole as JSON. 0 is all."""
    include_fields: OneOrMany[Name] = ()
    """Only these fields, and what is in them. Nested ones are named with dots, also within arrays."""
    exclude_fields: OneOrMany[Name] = ()
    """Not these fields, nor what is in them. Names match as those of columns do."""
