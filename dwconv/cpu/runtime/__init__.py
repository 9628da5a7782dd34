"""Runs commands on the CPU: the thread pool and the executor."""
