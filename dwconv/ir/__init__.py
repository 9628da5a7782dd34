"""Stages and buffers: the work of an operator, with no backend in it."""
