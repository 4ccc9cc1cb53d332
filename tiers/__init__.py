"""Where bytes live: the RAM region, the journal, the flash log, snapshots and the catalog."""
