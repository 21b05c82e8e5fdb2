"""What the relay is compared with. These are models: no LDM or INN code runs."""
