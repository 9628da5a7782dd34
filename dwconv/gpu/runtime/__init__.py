"""Runs commands on an OpenCL device: devices, arrays, transfers and the executor."""
