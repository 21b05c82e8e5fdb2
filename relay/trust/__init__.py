"""Keys, passes, invitations and seals."""
