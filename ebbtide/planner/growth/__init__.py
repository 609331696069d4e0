"""Scale-up: which groups grow, by how much, and for which pods."""
