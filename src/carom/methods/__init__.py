"""Update rules for minibatch tuning. One method a file; `interface` says what a method is."""
