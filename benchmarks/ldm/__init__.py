"""The real LDM 6.15 that the LDMHOME environment variable points to. Tests and benchmarks share it."""

from benchmarks.ldm.home import LdmError, installation
from benchmarks.ldm.server import DEFAULT_PORT, Ldm

__all__ = ["DEFAULT_PORT", "Ldm", "LdmError", "installation"]
