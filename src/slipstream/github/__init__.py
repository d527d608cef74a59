"""GitHub: the REST client, the pull request comment, Actions, Pages and runner labels."""
