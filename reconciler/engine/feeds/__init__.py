"""A feed is a mapping joined to its open source.

opening     makes them
feed        all that follows from the specs
choosing    the paths that it takes today, given its `items` and the date
downloads   its files, on this machine
"""
