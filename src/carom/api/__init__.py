"""One function for each command, which Python programs call too."""
