"""The command line. One file a command; `main` picks among them."""
