"""Works out what an apply has to do. Nothing here writes to a source or a target."""
