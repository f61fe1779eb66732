"""Scheduling runs on local or remote workers, and executing them there."""
