"""Other libraries' interfaces, on top of spillcache."""
