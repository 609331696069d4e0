"""The steps of a scale-up: `resize`, and `cleanup` if it fails. In between, the loop watches the nodes register."""
