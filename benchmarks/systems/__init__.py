"""relay and its peers behind one interface, so that each kind of work is written once for all of them."""
