"""How a string in a schedule's `data` is interpreted as a number, a boolean or a date."""
