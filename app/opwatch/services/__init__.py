"""What opwatch does, one module per use. Callers own the transaction, unless a module says not."""
