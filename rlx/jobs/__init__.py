"""From settings to a checked job, and from a job to a loop that trains in a run's folder."""
