"""The first import of each worker of a Ray that rlx has started. Its first trial resumes the collector."""

from rlx.core.garbage import pause_collector

pause_collector()
