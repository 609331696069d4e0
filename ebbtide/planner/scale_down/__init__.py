"""Decides which nodes go: `candidates`, then `unneeded`, `delays` and `admission`, as `orchestrator` calls them."""
