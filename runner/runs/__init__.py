"""From a stack of planned runs to their finished folders."""
