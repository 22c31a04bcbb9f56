"""The send pipeline. Start at `dispatcher`, then `executor` and `batch_writer`."""
