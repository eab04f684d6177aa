"""From a user's files to examples."""
