"""An embedded, persistent, multi-process cache with a RAM tier and a flash tier."""
