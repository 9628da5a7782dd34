"""Depthwise convolution on the CPU: one sliding kernel, in many forms.

A vector holds neighbouring outputs: channels, pixels of a row, or both (`lanes`). The kernel moves
it along one spatial axis, the *slide* axis. Each step loads the inputs under the window's taps on
the other, the *cross* axis, and adds them to every output that is still open, so no input is loaded
twice along the slide. It moves a few *bands* side by side, which share loads and weights (`form`).

Where each load and store goes is looked up in small tables (`schedule`). Sizes, strides, dilation
and padding are thereby data, and only the form is compiled (`kernel`).
"""
