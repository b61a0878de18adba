"""What outlives the server: the state folder, and the records and logs in it."""
