"""The commands: `table` describes them all, and the other modules turn their words into calls."""
