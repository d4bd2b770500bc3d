"""Takes a command through every other stage."""
