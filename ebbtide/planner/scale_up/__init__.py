"""Decides which groups get new nodes: `upcoming` counts those on their way, and `orchestrator` adds the rest."""
