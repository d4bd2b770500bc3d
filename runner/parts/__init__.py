"""What a run is composed of. Each part states its own keys and facts, and needs no torch for it."""

# Importing a part adds it to its registry.
from runner.parts import class_losses, losses, own_loss, own_optimizer  # noqa: F401
