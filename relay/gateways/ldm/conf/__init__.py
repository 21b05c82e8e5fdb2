"""An LDM's configuration: `ldmd.conf` and `registry.xml`."""
