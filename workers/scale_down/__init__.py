"""The steps of a deletion: taint -> drain -> batcher -> delete -> confirm, or from any of them, rollback.

A step hands a row on by changing its state, and `engine.dispatch` sends the task for that state.
"""
