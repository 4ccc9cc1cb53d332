"""The near cache: copies of a server's values, which the processes of one host share."""
