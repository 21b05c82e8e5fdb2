"""WMO's WIS2: notifications on a broker, and the data over HTTP."""
