"""The loop: when it runs (`loop`, `triggers`), what one run does (`reconcile`), and which process may run it."""
