"""The gateway to Unidata's LDM."""
