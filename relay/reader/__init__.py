"""The reader: a peer that needs no site, forwards nothing, and hands products to its caller."""
