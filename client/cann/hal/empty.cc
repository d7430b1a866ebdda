// Programs link libascend_hal and call nothing in it, so it has no code.
