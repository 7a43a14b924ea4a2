"""Ways to tune a model. One method a file; `interface` says what a minibatch method is."""
