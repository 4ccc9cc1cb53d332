"""The engine: reads, writes, transactions, eviction and upkeep, and a handle's hold on them."""
