"""The drain step: `stages` lists what a drain does, and `step` takes each node as far down that list as it can go."""
