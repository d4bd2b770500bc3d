"""One module for each command. Its `main` takes the command line's arguments."""
