"""Building a frozen backbone, and finding and loading its weights."""
