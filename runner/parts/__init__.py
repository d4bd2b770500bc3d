"""What a run is composed of. Each part states its own keys and facts, and needs no torch for it."""
