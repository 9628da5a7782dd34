"""Finds and stores the fastest tiles for a device."""
