"""What a run is composed of. Each part states its own keys and facts, and needs no torch for it."""

from runner.parts import losses, own_loss  # noqa: F401  (importing a loss adds it to its registry)
