"""The lifecycle of a worker, and the loops that combine scanning, sending and periodic tasks."""
