"""How any step runs: its message, its claim on rows, the group's lock and the send guard. No step is in here."""
