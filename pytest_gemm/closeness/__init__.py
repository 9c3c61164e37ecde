"""The assertions for a user's own tests, which judge a result on data that the user chose."""
