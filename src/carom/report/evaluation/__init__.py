"""The results of `carom evaluate`, as text, a page, JSON or CSV."""
