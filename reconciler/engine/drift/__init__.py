"""How sources, specs and targets differ: `finding` works it out, and `report` holds it."""
