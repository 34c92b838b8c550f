"""What every server role shares: settings, database, mailbox, workers and logs."""
