"""The static site: its pages, the data that they load, and a server to preview it."""
