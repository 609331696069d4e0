"""A cluster read from what kubectl writes. Whatever could pass for an idle cluster by being incomplete is refused."""
