class SelectorError(Exception):
    """A selector can't be compiled, costs too much, fails on a device, or gives something other than a bool."""
