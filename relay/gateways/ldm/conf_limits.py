"""The ceilings of the LDM gateway's configuration, sorting and programs."""

LDM_CONF_FILES = 1_000
LDM_CONF_DEPTH = 20

LDM_RULE_GROUPS = 30_000  # Made by one line of the sorting table. NEXRAD3 has some 200 sites of 100 products.
LDM_GROUPS = 60_000  # Made by all of its lines.
LDM_GROUP_WORD = 24  # Characters of an identifier in one word of a group.
LDM_SORTED_FEEDS = 1_024  # Feedtypes whose rules are kept at hand.

LDM_PROGRAM_FIRST_PAUSE = 0.25
LDM_PROGRAM_PAUSE = 60.0
LDM_PROGRAM_STOP_WAIT = 0.7
LDM_PROGRAM_LINE_BYTES = 2_000
