"""Node replacement: which successors to order, and which old nodes have their room and may drain."""
