"""Acting on products by the rules of a `pqact.conf`."""
