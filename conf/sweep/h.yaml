# The first trial step, with the paper's search, where it matters most.
search: [golden]
h: [0.1, 0.25, 0.5, 1.0, 2.0]
