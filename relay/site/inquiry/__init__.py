"""The work behind the commands that look into a site or its network: check, doctor, groups and trace."""
