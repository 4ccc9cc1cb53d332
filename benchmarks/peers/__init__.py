"""The stores whose gets and sets are timed, spillcache among them."""
