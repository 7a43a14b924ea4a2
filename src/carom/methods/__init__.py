"""Ways to tune a model. One method a file; `interface` has the hooks that they fill in."""
